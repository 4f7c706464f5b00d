package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// BridgeArg is the argument of a `belay mcp` in the cage that is to call [Bridge].
const BridgeArg = "cage-mcp-bridge"

// bridgeVariable holds a bridgeTarget, which as an argument other users could read.
const bridgeVariable = "BELAY_MCP_TARGET"

type bridgeTarget struct {
	URL     string
	Headers []string
}

// Bridge offers on stdio the tools of a server at a URL. It runs in the cage, so that a
// URL in a project's file reaches only what the cage may, and is audited like the rest.
func Bridge(version string) error {
	var target bridgeTarget
	if err := json.Unmarshal([]byte(os.Getenv(bridgeVariable)), &target); err != nil {
		return errors.New("only `belay mcp` starts this command")
	}
	endpoint, err := url.Parse(target.URL)
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return errors.New("its url is not an http or https URL")
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	tools := &toolbox{front: newServer(version, "")}
	var client *sdk.ClientSession
	offer := func(tool string) (string, sdk.ToolHandler) {
		return tool, func(ctx context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return tools.forward(ctx, client, req, tool, req.Params.Arguments)
		}
	}
	remote := &sdk.StreamableClientTransport{Endpoint: target.URL, HTTPClient: &http.Client{Transport: &withHeaders{endpoint, target.Headers}}}
	if client, err = tools.mirror(ctx, remote, version, "", offer, func(text string) { fmt.Fprintln(os.Stderr, text) }); err != nil {
		return explainRemote(err, endpoint)
	}
	defer func() { _ = client.Close() }()
	// When the server has forgotten this client, the gateway starts another.
	go func() {
		_ = client.Wait()
		cancel()
	}()
	_ = tools.front.Run(ctx, newTransport(os.Stdin, os.Stdout, func() {})) // the gateway sees the end
	return nil
}

// explainRemote shows of the URL only the host, since the rest may hold a credential.
func explainRemote(err error, endpoint *url.URL) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	text := strings.ReplaceAll(strings.ReplaceAll(err.Error(), endpoint.String(), endpoint.Host), "\n", "; ")
	if strings.HasSuffix(text, http.StatusText(http.StatusUnauthorized)) {
		return fmt.Errorf("%s: %.500s; give its token in the server's headers, as belay does no OAuth login", endpoint.Host, text)
	}
	host := endpoint.Host
	if name := endpoint.Hostname(); name == "127.0.0.1" || name == "::1" {
		host = strings.TrimSuffix("localhost:"+endpoint.Port(), ":")
	}
	return fmt.Errorf("%s: %.500s; check that it is up, and that the cage may reach it, as with --allow-host %s", endpoint.Host, text, host)
}

// withHeaders adds headers, and so follows no redirect to another server.
type withHeaders struct {
	endpoint *url.URL
	headers  []string
}

func (w *withHeaders) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != w.endpoint.Scheme || req.URL.Host != w.endpoint.Host {
		return nil, fmt.Errorf("it redirects to %s://%s; put that address in its url", req.URL.Scheme, req.URL.Host)
	}
	req = req.Clone(req.Context())
	for _, header := range w.headers {
		name, value, _ := strings.Cut(header, "=")
		req.Header.Set(name, value)
	}
	return http.DefaultTransport.RoundTrip(req)
}
