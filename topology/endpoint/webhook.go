package endpoint

import (
	"net/textproto"
	"net/url"
	"regexp"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// KeyPlaceholder stands for a message's routing key in a webhook's path or query.
const KeyPlaceholder = "{key}"

// Webhook says how messages are posted to an HTTP endpoint.
type Webhook struct {
	Path, Query string            // escaped, but for each KeyPlaceholder
	Headers     map[string]string // by canonical name

	TokenFile      string
	TokenHeader    string // "" for a bearer token in Authorization
	SigningKeyFile string

	Batch       int // the most messages in a request; 0 posts each body as it is
	Concurrency int // the most requests at once
	Timeout     time.Duration
}

const (
	defaultConcurrency = 16
	defaultTimeout     = 30 * time.Second
	// maxHeld is how many messages a connector holds at once, so more in a batch or in flight would never be reached.
	maxHeld  = 256
	tokenFix = `put it in a file at the site that dials, and give "token_file", with "token_header" if it is no bearer token`
)

var (
	webhookKeys = []string{"headers", "token_file", "token_header", "signing_key_file", "batch", "concurrency", "timeout"}
	secretName  = regexp.MustCompile(`(?i)(^|[-_])(authorization|auth|cookie|sig|signature|code|(api|access|subscription|functions)[-_]?key)$|^key$|(token|secret|password)$`)
	ownHeader   = regexp.MustCompile(`^(Host|Connection|Content-Length|Transfer-Encoding|Te|Trailer|Upgrade|Expect|Idempotency-Key|Webhook-(Id|Timestamp|Signature)|Ferry-.*)$`)
)

// parseWebhookTarget takes the path and the query of an address.
func parseWebhookTarget(parsed *url.URL) (w *Webhook, fault, fix string) {
	path := strings.ReplaceAll(parsed.EscapedPath(), url.PathEscape(KeyPlaceholder), KeyPlaceholder)
	if parsed.RawPath != "" { // EscapedPath would forget a %2F beside braces
		path = parsed.RawPath
	}
	w = &Webhook{Path: "/" + strings.TrimPrefix(path, "/"), Query: parsed.RawQuery, Concurrency: defaultConcurrency, Timeout: defaultTimeout}
	if strings.ContainsFunc(strings.ReplaceAll(w.Path+w.Query, KeyPlaceholder, ""), func(r rune) bool { return r > '~' || strings.ContainsRune("{}<>\"\\^`|", r) }) {
		return nil, "has a character that needs a percent escape", "escape it; the only placeholder is " + KeyPlaceholder
	}
	for pair := range strings.SplitSeq(w.Query, "&") {
		if name, value, _ := strings.Cut(pair, "="); secretName.MatchString(name) && !strings.Contains(value, KeyPlaceholder) {
			return nil, "seems to hold a secret in its query, and every site gets a copy of this file", tokenFix
		}
	}
	return w, "", ""
}

func (w *Webhook) read(end tomlfile.Value) {
	w.TokenFile, w.SigningKeyFile = readLocator(end, "token_file"), readLocator(end, "signing_key_file")
	if header := end.Get("token_header"); header.Exists() {
		name, _ := header.Raw().(string)
		if w.TokenHeader = textproto.CanonicalMIMEHeaderKey(name); !httpguts.ValidHeaderFieldName(name) || ownHeader.MatchString(w.TokenHeader) {
			field.Refuse(end, "is not the name of a header that may be set", `write it as in "X-Api-Key"`, "token_header")
		} else if !end.Get("token_file").Exists() {
			field.Refuse(end, `has no effect without "token_file"`, "add that, or remove it", "token_header")
		}
	}
	if w.TokenFile != "" && w.TokenHeader == "" {
		field.Refuse(end, `cannot stand beside "token_file", as both go in Authorization`, "keep one of them", "password_file", "password_env")
	}
	if batch, ok := end.Get("batch").Int(1, maxHeld); ok {
		if w.Batch = int(batch); strings.Contains(w.Path+w.Query, KeyPlaceholder) {
			field.Refuse(end, "mixes routing keys, so the uri cannot have "+KeyPlaceholder, "remove one of them", "batch")
		}
	}
	if concurrency, ok := end.Get("concurrency").Int(1, maxHeld); ok {
		w.Concurrency = int(concurrency)
	}
	if timeout, ok := end.Get("timeout").Duration(); ok {
		if w.Timeout = timeout; timeout <= 0 {
			field.Refuse(end, "must be above zero", `write it as in "30s"`, "timeout")
		}
	}
	w.readHeaders(end.Get("headers"))
}

// readHeaders repeats no value in a problem, as any may be a misplaced secret.
func (w *Webhook) readHeaders(table tomlfile.Value) {
	if _, isTable := table.Raw().(map[string]any); !isTable {
		if table.Exists() {
			table.Report(`"headers" must be a table`, `write { X-Tenant = "north" }`)
		}
		return
	}
	w.Headers = map[string]string{}
	for _, name := range table.Keys() {
		canonical, header := textproto.CanonicalMIMEHeaderKey(name), table.Get(name)
		value, isText := header.Raw().(string)
		switch _, repeated := w.Headers[canonical]; {
		case !httpguts.ValidHeaderFieldName(name):
			header.Report("this is not the name of an HTTP header", "use letters, digits and hyphens")
		case ownHeader.MatchString(canonical) || canonical == w.TokenHeader || repeated:
			field.Refuse(table, "is set already", "remove it", name)
		case secretName.MatchString(name):
			field.Refuse(table, "would hold a secret, and every site gets a copy of this file", tokenFix, name)
		case !isText || !httpguts.ValidHeaderFieldValue(value):
			field.Refuse(table, "must be text, on one line", "write it in quotes", name)
		}
		w.Headers[canonical] = value
	}
}
