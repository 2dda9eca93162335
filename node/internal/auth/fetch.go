package auth

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

const (
	maxKeySetBytes = 256 << 10
	fetchTimeout   = 30 * time.Second
	maxRedirects   = 3
)

// CheckKeysURL refuses an address from which keys could be swapped on their way. The error never repeats it.
func CheckKeysURL(text string) error {
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" || address.User != nil {
		return errors.New("is not a URL without a login in it")
	}
	local := address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback()
	if address.Scheme != "https" && (address.Scheme != "http" || !local) {
		return errors.New("must start with https://, unless it is on loopback")
	}
	return nil
}

func newKeyClient(options IssuerOptions) (*http.Client, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if options.CAFile != "" {
		text, err := readText(options.CAFile, maxPEMBytes)
		if err == nil {
			config.RootCAs, err = certificatePool(options.CAFile, text)
		}
		if err != nil {
			return nil, err
		}
	}
	proxyFor := httpproxy.FromEnvironment().ProxyFunc()
	return &http.Client{
		Timeout: fetchTimeout,
		Transport: &http.Transport{
			TLSClientConfig: config, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10, TLSHandshakeTimeout: fetchTimeout,
			Proxy:       func(r *http.Request) (*url.URL, error) { return proxyFor(r.URL) },
			DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return options.Dial(ctx, address) },
		},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			if len(earlier) > maxRedirects || next.URL.Scheme != earlier[0].URL.Scheme || CheckKeysURL(next.URL.String()) != nil {
				return errors.New("it redirects too often, or to an address that is not as safe")
			}
			return nil
		},
	}, nil
}

// fetch gets the key set from where the options say. Nothing in a token chooses the place.
func (i *Issuer) fetch(ctx context.Context) ([]byte, error) {
	switch o := i.options; {
	case o.KeysFile != "":
		return readText(o.KeysFile, maxKeySetBytes)
	case o.KeysURL != "":
		return i.get(ctx, o.KeysURL)
	}
	text, err := i.get(ctx, strings.TrimSuffix(i.options.Issuer, "/")+"/.well-known/openid-configuration")
	if err != nil {
		return nil, err
	}
	var found struct {
		Issuer string `json:"issuer"`
		Keys   string `json:"jwks_uri"`
	}
	if json.Unmarshal(text, &found) != nil || found.Issuer != i.options.Issuer {
		return nil, fmt.Errorf("the OpenID configuration is not that of issuer %q", i.options.Issuer)
	}
	if CheckKeysURL(found.Keys) != nil || strings.HasPrefix(i.options.Issuer, "https:") && !strings.HasPrefix(found.Keys, "https:") {
		return nil, errors.New("the OpenID configuration has no jwks_uri that starts with https://")
	}
	return i.get(ctx, found.Keys)
}

func (i *Issuer) get(ctx context.Context, address string) ([]byte, error) {
	shown, _, _ := strings.Cut(address, "?") // a query may hold a secret
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	var response *http.Response
	if err == nil {
		response, err = i.client.Do(request)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil {
		return nil, fmt.Errorf("fetch %s: %w", shown, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("fetch %s: it answered with status %d", shown, response.StatusCode)
	}
	return readAtMost(response.Body, shown, maxKeySetBytes)
}
