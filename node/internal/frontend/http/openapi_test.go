package http_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

const fileName = "node/internal/httpapi/openapi.json"

var file = sync.OnceValue(func() *openapi3.T { return must(openapi3.NewLoader().LoadFromFile("../../httpapi/openapi.json")) })

var operations = sync.OnceValue(func() *http.ServeMux {
	mux := http.NewServeMux()
	for path, item := range file().Paths.Map() {
		for method := range item.Operations() {
			mux.Handle(method+" "+path, http.NotFoundHandler())
		}
	}
	return mux
})

// holdToFile checks an answer, and a request that succeeded, against the OpenAPI file.
func (s *site) holdToFile(sent string, response *http.Response) {
	s.t.Helper()
	request := response.Request
	_, pattern := operations().Handler(request)
	method, path, found := strings.Cut(pattern, " ")
	if !found {
		s.t.Fatalf("%s has no %s %s", fileName, request.Method, request.URL.Path)
	}
	operation := file().Paths.Value(path).GetOperation(method)
	described := operation.Responses.Status(response.StatusCode)
	if response.StatusCode >= 400 && described == nil {
		described = operation.Responses.Default()
	}
	kind, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	if described == nil || kind != "" && described.Value.Content.Get(kind) == nil {
		s.t.Fatalf("%s answered %d as %q; add that to its responses in %s", pattern, response.StatusCode, kind, fileName)
	}
	var value any
	if kind == "application/json" && request.Method != http.MethodHead {
		text := must(io.ReadAll(response.Body))
		response.Body = io.NopCloser(bytes.NewReader(text))
		equal(s.t, json.Unmarshal(text, &value), nil)
		conform(s.t, "the answer to "+pattern, described.Value.Content.Get(kind).Schema.Value, value)
	}
	if response.StatusCode >= 400 {
		return
	}
	s.answered[pattern] = true
	for name := range request.URL.Query() {
		if operation.Parameters.GetByInAndName("query", name) == nil {
			s.t.Errorf("%s takes the parameter %q; add it in %s", pattern, name, fileName)
		}
	}
	if body := operation.RequestBody; body != nil && body.Value.Content["application/json"] != nil && json.Unmarshal([]byte(sent), &value) == nil {
		conform(s.t, "the request to "+pattern, body.Value.Content["application/json"].Schema.Value, value)
	}
}

// conform is stricter than the file, which lets later releases add fields.
func conform(t *testing.T, what string, schema *openapi3.Schema, value any) {
	t.Helper()
	if err := schema.VisitJSON(value); err != nil {
		t.Fatalf("%s does not fit %s: %.600v", what, fileName, err)
	}
	if fields, ok := value.(object); ok && schema.AnyOf == nil && schema.AdditionalProperties.Has == nil && schema.AdditionalProperties.Schema == nil {
		for name, field := range fields {
			if property := schema.Properties[name]; property == nil {
				t.Errorf("%s has %q: %.100v; add it to the properties in %s", what, name, field, fileName)
			} else {
				conform(t, what+", in "+name+",", property.Value, field)
			}
		}
	} else if elements, ok := value.([]any); ok && schema.Items != nil && len(elements) > 0 {
		conform(t, what, schema.Items.Value, elements[0])
	}
}

// An idle node's lists are empty, and it leaves some fields out, so these are held to their Go types.
func TestOpenAPIHasEveryFieldOfTheReports(t *testing.T) {
	t.Parallel()
	compared := map[*openapi3.Schema]bool{} // a problem holds others
	var compare func(kind reflect.Type, schema *openapi3.SchemaRef)
	compare = func(kind reflect.Type, schema *openapi3.SchemaRef) {
		if kind.Kind() == reflect.Slice && schema.Value.Items != nil {
			compare(kind.Elem(), schema.Value.Items)
		}
		if kind.Kind() != reflect.Struct || compared[schema.Value] {
			return
		}
		compared[schema.Value] = true
		var names []string
		for _, field := range reflect.VisibleFields(kind) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if names = append(names, name); name == "" || name == "-" {
				continue
			}
			if property := schema.Value.Properties[name]; property != nil {
				compare(field.Type, property)
			} else {
				t.Errorf(`in %s, add "%s": {"type": ...} to the properties of %s, for its field of type %v`, fileName, name, kind.Name(), field.Type)
			}
		}
		for name := range schema.Value.Properties {
			if !slices.Contains(names, name) {
				t.Errorf("in %s, %s has the property %q, which no answer has", fileName, kind.Name(), name)
			}
		}
	}
	for _, kind := range []reflect.Type{reflect.TypeFor[node.Status](), reflect.TypeFor[federation.Audit](), reflect.TypeFor[node.Plan](), reflect.TypeFor[node.ParkedMessage]()} {
		compare(kind, file().Components.Schemas[kind.Name()])
	}
}

func TestOpenAPIFitsARealAnswerOfEveryOperation(t *testing.T) {
	t.Parallel()
	if err := must(openapi3.NewLoader().LoadFromFile("../../httpapi/openapi.json")).Validate(t.Context()); err != nil {
		t.Fatal(err)
	}
	const source = "network = 'test'\nsite.a.address = '127.0.0.1:7001'\n[site.b]\n[[federation]]\nexchange = 'amq.topic'\nacross = '*'\n[[exchange]]\nname = 'nowhere'\ntype = 'topic'\n"
	dir, changed := t.TempDir(), source+"[[queue]]\nname = 'new'\n"
	parsed, _ := topology.Parse("test", []byte(source))
	must(federation.Init(parsed, dir))
	s := start(t, node.Config{Dir: filepath.Join(dir, "a"), Listen: "127.0.0.1:0"})

	s.ok("GET /audit", "")
	s.ok("PUT /exchanges/x", "")
	s.ok("PUT /queues/q", "")
	s.ok("PUT /subscriptions/s", `{"topic": "#"}`)
	s.ok("POST /bind", `{"exchange": "x", "queue": "q", "key": "#"}`)
	s.ok("POST /publish", `{"exchange": "amq.topic", "key": "k", "body": "far"}`)
	s.ok("POST /exchanges/x/messages", "1")
	s.fill("q", "2", "3")
	s.ok("POST /ack", acks(s.messages("POST /queues/q/poll")...))
	s.ok("POST /nack", acks(s.messages("POST /subscriptions/s/poll")...))
	one := "/queues/q/messages/" + s.messages("GET /queues/q/messages")[0]["id"].(string)
	for _, route := range []string{"GET /queues/q", "GET " + one, "GET " + one + "/body", "DELETE " + one, "DELETE /subscriptions/s", "PUT /subscriptions/t"} {
		s.send(route, map[bool]string{true: `{"topic": "#"}`}[route[0] == 'P'])
	}
	for _, source := range []string{"queues/q", "exchanges/x", "subscriptions/t"} {
		s.follow("/" + source + "/events")
	}
	s.ok("POST /unbind", `{"exchange": "x", "queue": "q", "key": "#"}`)
	s.ok("DELETE /queues/q", "")
	s.ok("DELETE /exchanges/x", "")
	s.ok("PUT /log-level", `{"level": "warn"}`)
	s.ok("GET /log-level", "")
	s.ok("POST /trace", `{"exchange": "amq.topic", "key": "k", "headers": {"n": 1}, "wait": "1ms"}`)
	s.ok("POST /links/b/pause", "{}")
	s.ok("POST /links/b/cap", `{"bandwidth": "1Mbit", "for": "1m"}`)
	s.ok("POST /links/b/resume", "{}")
	s.declareGraveyard()
	s.fill("jobs", "4")
	s.ok(s.bury(), "")
	s.ok("POST /queues/dead/replay", "")
	s.ok("POST /exchanges/nowhere/messages", "5")
	s.ok("GET /parked/messages/1", "")
	s.send("GET /parked/messages/1/body", "")
	s.ok("POST /parked/replay", "{}")
	s.ok("POST /parked/discard", "{}")
	s.ok("PUT /limits", `{"name": "queues", "value": "500"}`)
	s.ok("POST /topology/plan", string(must(json.Marshal(object{"source": changed}))))
	current, _ := s.Versions()
	next, _ := topology.Parse("test", []byte(changed))
	signed := must(must(federation.OpenOperator(filepath.Join(dir, "operator"))).Sign(next, current))
	s.ok("POST /topology", string(must(json.Marshal(object{"signed": signed}))))
	s.ok("GET /topology/history/"+must(federation.ReadVersion(current)).Hash, "")

	for path, item := range file().Paths.Map() {
		for method := range item.Operations() {
			pattern := fmt.Sprint(method, " ", path)
			if method == http.MethodGet && !strings.Contains(path, "{") {
				s.send("GET "+strings.TrimPrefix(path, "/api/v1"), "")
			}
			if !s.answered[pattern] {
				t.Errorf("%s has not answered; add a request that succeeds to this test, in node/internal/frontend/http/openapi_test.go", pattern)
			}
		}
	}
}
