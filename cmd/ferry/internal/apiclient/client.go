// Package apiclient calls a node's HTTP API for the commands, and works out their credentials from
// flags, the URL and variables.
//
// Credentials go only to the node that the user named: redirects are not followed, and no error
// message repeats a secret.
package apiclient

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

const (
	// DefaultURL is where a node serves HTTP unless it is told otherwise.
	DefaultURL     = "http://127.0.0.1:15672"
	requestTimeout = time.Minute
	maxAnswerBytes = 64 << 20
)

// NodeURL returns the value of --node, or else $FERRY_NODE, or else the default.
func NodeURL(flag string) string { return cmp.Or(flag, os.Getenv("FERRY_NODE"), DefaultURL) }

// Client calls one node's HTTP API.
type Client struct {
	Base *url.URL // without a login
	Credentials
	http *http.Client
	site string // see At

	Operator *federation.Operator // if set, it answers the node's challenge when the credentials do not suffice
	proof    string
}

// New returns a client for a URL or a HOST:PORT. It does not contact the node.
func New(target string, login Login) (*Client, error) {
	if !strings.Contains(target, "://") {
		target = "http://" + target
	}
	base, err := url.Parse(target)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" {
		return nil, usage.Errorf("--node and FERRY_NODE take the node's HTTP address, as in %s", DefaultURL)
	}
	c := &Client{Base: base}
	if c.Credentials, err = login.Resolve(base); err != nil {
		return nil, err
	}
	base.User = nil
	c.http = &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: c.TLS},
		// A node never redirects these calls, and credentials must go nowhere else.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return c, nil
}

// Refusal is a node's answer to a request that it will not carry out.
type Refusal struct {
	Reason string     `json:"error"`
	Plan   *node.Plan `json:"plan"` // of a change that would strand messages
}

func (r *Refusal) Error() string { return r.Reason }

// LocalStatus returns what the node already knows. It asks no other site.
func (c *Client) LocalStatus(ctx context.Context) (status node.Status, err error) {
	err = c.Get(ctx, "status", url.Values{"scope": {"local"}}, &status)
	return status, err
}

// Get decodes the answer at a path under /api/v1.
func (c *Client) Get(ctx context.Context, path string, query url.Values, answer any) error {
	return c.call(ctx, http.MethodGet, path, query, nil, answer)
}

// Post sends a request as JSON, and decodes the answer.
func (c *Client) Post(ctx context.Context, path string, request, answer any) error {
	return c.submit(ctx, http.MethodPost, path, request, answer)
}

// Delete removes what a path names.
func (c *Client) Delete(ctx context.Context, path string, query url.Values) error {
	return c.call(ctx, http.MethodDelete, path, query, nil, &struct{}{})
}

// Put is like Post, with the PUT method.
func (c *Client) Put(ctx context.Context, path string, request, answer any) error {
	return c.submit(ctx, http.MethodPut, path, request, answer)
}

func (c *Client) submit(ctx context.Context, method, path string, request, answer any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.call(ctx, method, path, nil, body, answer)
}

func (c *Client) call(ctx context.Context, method, path string, query url.Values, body []byte, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	target := c.Base.JoinPath(c.sitePath(), "api/v1", path)
	target.RawQuery = query.Encode()
	response, err := c.send(ctx, method, target, body)
	if err == nil && c.answerChallenge(response) {
		response.Body.Close()
		response, err = c.send(ctx, method, target, body)
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("cannot trust %s: %w; name its certificate authority with --ca-file", c.Base, errors.Unwrap(err))
	} else if err != nil {
		return fmt.Errorf("no answer from %s: %w; start the node with 'ferry run', or name its HTTP address with --node", c.Base, cmp.Or(errors.Unwrap(err), err))
	}
	defer response.Body.Close()
	decoder := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes))
	if response.StatusCode == http.StatusOK {
		if err := decoder.Decode(answer); err != nil {
			return fmt.Errorf("cannot read the answer of %s: %w; check that --node names a Ferry node", c.Base.Redacted(), err)
		}
		return nil
	}
	if refused := new(Refusal); decoder.Decode(refused) == nil && refused.Reason != "" {
		if response.StatusCode == http.StatusUnauthorized && c.proof != "" {
			refused.Reason = "the node does not accept this operator's key; use the operator folder that 'ferry init' made with its site"
		} else if response.StatusCode == http.StatusUnauthorized {
			refused.Reason += "; log in with --user and --password-file, or with FERRY_USER and FERRY_PASSWORD"
		}
		return refused
	}
	return fmt.Errorf("%s answered %s; check that --node names a Ferry node", c.Base.Redacted(), response.Status)
}

func (c *Client) send(ctx context.Context, method string, target *url.URL, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	switch {
	case c.proof != "":
		request.Header.Set("Authorization", "Operator "+c.proof)
	case c.Token != "":
		request.Header.Set("Authorization", "Bearer "+c.Token)
	case c.User+c.Password != "":
		request.SetBasicAuth(c.User, c.Password)
	}
	return c.http.Do(request)
}

// answerChallenge reports whether the request is worth sending again, with the operator's proof.
func (c *Client) answerChallenge(response *http.Response) bool {
	for _, offer := range response.Header.Values("WWW-Authenticate") {
		if challenge, ok := strings.CutPrefix(offer, `Operator challenge="`); ok && c.Operator != nil {
			c.proof = base64.RawURLEncoding.EncodeToString(c.Operator.Prove(strings.TrimSuffix(challenge, `"`)))
			return true
		}
	}
	return false
}
