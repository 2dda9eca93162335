package main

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

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

const (
	defaultNodeURL = "http://127.0.0.1:15672"
	nodeDefaults   = " (default: $FERRY_NODE, or " + defaultNodeURL + ")"
	requestTimeout = time.Minute
	maxAnswerBytes = 64 << 20
)

// nodeOptions are the flags of every command that uses a node's HTTP API.
type nodeOptions struct {
	node   string
	asJSON bool
	login  loginOptions
}

func (o *nodeOptions) register(command *cobra.Command) {
	command.Flags().StringVar(&o.node, "node", "", "the node's HTTP `URL`"+nodeDefaults)
	o.login.register(command)
	jsonFlag(command, &o.asJSON)
}

// action makes a command's RunE from a function that needs the node.
func (o *nodeOptions) action(run func(command *cobra.Command, api *apiClient, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		api, err := newAPIClient(nodeURL(o.node), o.login)
		if err != nil {
			return err
		}
		return run(command, api, args)
	}
}

func nodeURL(flag string) string { return cmp.Or(flag, os.Getenv("FERRY_NODE"), defaultNodeURL) }

// apiClient calls one node's HTTP API.
type apiClient struct {
	base *url.URL // without a login
	credentials
	http *http.Client

	operator *federation.Operator // if set, it answers the node's challenge when the credentials do not suffice
	proof    string
}

func newAPIClient(target string, login loginOptions) (*apiClient, error) {
	if !strings.Contains(target, "://") {
		target = "http://" + target
	}
	base, err := url.Parse(target)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" {
		return nil, usagef("--node and FERRY_NODE take the node's HTTP address, as in %s", defaultNodeURL)
	}
	c := &apiClient{base: base}
	if c.credentials, err = login.resolve(base); err != nil {
		return nil, err
	}
	base.User = nil
	c.http = &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: c.tls},
		// A node never redirects these calls, and credentials must go nowhere else.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return c, nil
}

// refusal is a node's answer to a request that it will not carry out.
type refusal struct {
	Reason string     `json:"error"`
	Plan   *node.Plan `json:"plan"` // of a change that would strand messages
}

func (r *refusal) Error() string { return r.Reason }

// status is the node's own, for which it asks no other site.
func (c *apiClient) status(ctx context.Context) (status node.Status, err error) {
	err = c.get(ctx, "status", url.Values{"scope": {"local"}}, &status)
	return status, err
}

func (c *apiClient) get(ctx context.Context, path string, query url.Values, answer any) error {
	return c.call(ctx, http.MethodGet, path, query, nil, answer)
}

func (c *apiClient) post(ctx context.Context, path string, request, answer any) error {
	return c.submit(ctx, http.MethodPost, path, request, answer)
}

func (c *apiClient) put(ctx context.Context, path string, request, answer any) error {
	return c.submit(ctx, http.MethodPut, path, request, answer)
}

func (c *apiClient) submit(ctx context.Context, method, path string, request, answer any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.call(ctx, method, path, nil, body, answer)
}

func (c *apiClient) call(ctx context.Context, method, path string, query url.Values, body []byte, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	target := c.base.JoinPath("api/v1", path)
	target.RawQuery = query.Encode()
	response, err := c.send(ctx, method, target, body)
	if err == nil && c.answerChallenge(response) {
		response.Body.Close()
		response, err = c.send(ctx, method, target, body)
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("cannot trust %s: %w; name its authority with --ca-file", c.base, errors.Unwrap(err))
	} else if err != nil {
		return fmt.Errorf("no answer from %s: %w; start the node with 'ferry run', or name its HTTP address with --node", c.base, cmp.Or(errors.Unwrap(err), err))
	}
	defer response.Body.Close()
	decoder := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes))
	if response.StatusCode == http.StatusOK {
		if err := decoder.Decode(answer); err != nil {
			return fmt.Errorf("cannot read the answer of %s: %w; check that --node names a Ferry node", c.base.Redacted(), err)
		}
		return nil
	}
	if refused := new(refusal); decoder.Decode(refused) == nil && refused.Reason != "" {
		if response.StatusCode == http.StatusUnauthorized && c.proof != "" {
			refused.Reason = "the node does not accept this operator's key; use the operator folder that 'ferry init' made with its site"
		} else if response.StatusCode == http.StatusUnauthorized {
			refused.Reason += "; log in with --user and --password-file, or with FERRY_USER and FERRY_PASSWORD"
		}
		return refused
	}
	return fmt.Errorf("%s answered %s; check that --node names a Ferry node", c.base.Redacted(), response.Status)
}

func (c *apiClient) send(ctx context.Context, method string, target *url.URL, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	switch {
	case c.proof != "":
		request.Header.Set("Authorization", "Operator "+c.proof)
	case c.token != "":
		request.Header.Set("Authorization", "Bearer "+c.token)
	case c.user+c.password != "":
		request.SetBasicAuth(c.user, c.password)
	}
	return c.http.Do(request)
}

// answerChallenge reports whether the request is worth sending again, with the operator's proof.
func (c *apiClient) answerChallenge(response *http.Response) bool {
	for _, offer := range response.Header.Values("WWW-Authenticate") {
		if challenge, ok := strings.CutPrefix(offer, `Operator challenge="`); ok && c.operator != nil {
			c.proof = base64.RawURLEncoding.EncodeToString(c.operator.Prove(strings.TrimSuffix(challenge, `"`)))
			return true
		}
	}
	return false
}
