package main

import (
	"bytes"
	"cmp"
	"context"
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
}

func (o *nodeOptions) register(command *cobra.Command) {
	command.Flags().StringVar(&o.node, "node", "", "the node's HTTP `URL`"+nodeDefaults)
	jsonFlag(command, &o.asJSON)
}

// action makes a command's RunE from a function that needs the node.
func (o *nodeOptions) action(run func(command *cobra.Command, api *apiClient, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		api, err := newAPIClient(nodeURL(o.node))
		if err != nil {
			return err
		}
		return run(command, api, args)
	}
}

func nodeURL(flag string) string { return cmp.Or(flag, os.Getenv("FERRY_NODE"), defaultNodeURL) }

// apiClient calls one node's HTTP API.
type apiClient struct{ base *url.URL }

func newAPIClient(target string) (*apiClient, error) {
	if !strings.Contains(target, "://") {
		target = "http://" + target
	}
	base, err := url.Parse(target)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" {
		return nil, usagef("--node and FERRY_NODE take the node's HTTP address, as in %s", defaultNodeURL)
	}
	return &apiClient{base}, nil
}

// refusal is a node's answer to a request that it will not carry out.
type refusal struct {
	Reason string     `json:"error"`
	Plan   *node.Plan `json:"plan"` // of a change that would strand messages
}

func (r *refusal) Error() string { return r.Reason }

func (c *apiClient) status(ctx context.Context) (status node.Status, err error) {
	err = c.get(ctx, "status", nil, &status)
	return status, err
}

func (c *apiClient) get(ctx context.Context, path string, query url.Values, answer any) error {
	return c.call(ctx, http.MethodGet, path, query, nil, answer)
}

func (c *apiClient) post(ctx context.Context, path string, request, answer any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodPost, path, nil, body, answer)
}

func (c *apiClient) call(ctx context.Context, method, path string, query url.Values, body []byte, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	target := c.base.JoinPath("api/v1", path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return fmt.Errorf("no answer from %s: %w; start the node with 'ferry run', or name its HTTP address with --node", c.base.Redacted(), errors.Unwrap(err))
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
		return refused
	}
	return fmt.Errorf("%s answered %s; check that --node names a Ferry node", c.base.Redacted(), response.Status)
}
