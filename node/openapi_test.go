package node

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

const openAPIFile = "internal/httpapi/openapi.json"

// The answers are held to the file's schemas by the tests of internal/frontend/http.
func TestOpenAPIListsEveryRouteAndNoOther(t *testing.T) {
	t.Parallel()
	var file struct {
		Paths map[string]map[string]struct {
			Role string `json:"x-role"`
		}
	}
	text, err := os.ReadFile(openAPIFile)
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err != nil {
		t.Fatal(err)
	}
	n, err := Start(Config{Dir: t.TempDir(), Standalone: true, AMQP: "off", HTTP: "off"})
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	for _, route := range n.service.Load().routes() {
		method, path, _ := strings.Cut(route.Pattern, " ")
		if method = strings.ToLower(method); !strings.HasPrefix(path, "/api/") {
			continue
		}
		operation, listed := file.Paths[path][method]
		if !listed {
			t.Errorf("%s is not described. Add this under \"paths\" in node/%s, with a summary and the answer's properties:\n%s",
				route.Pattern, openAPIFile, skeleton(method, path, route.Role.String()))
		} else if operation.Role != route.Role.String() {
			t.Errorf("%s needs the role %q, but its \"x-role\" in node/%s is %q", route.Pattern, route.Role, openAPIFile, operation.Role)
		}
		delete(file.Paths[path], method)
	}
	for path, operations := range file.Paths {
		for method := range operations {
			t.Errorf("node/%s describes %s %s, which no node serves", openAPIFile, strings.ToUpper(method), path)
		}
	}
}

func skeleton(method, path, role string) string {
	var parameters []string
	for _, wildcard := range regexp.MustCompile(`\{(\w+)`).FindAllStringSubmatch(path, -1) {
		parameters = append(parameters, fmt.Sprintf(`{"name": %q, "in": "path", "required": true, "schema": {"type": "string"}}`, wildcard[1]))
	}
	return fmt.Sprintf(`%q: {
  %q: {
    "summary": "",
    "x-role": %q,
    "parameters": [%s],
    "responses": {
      "200": {"description": "OK", "content": {"application/json": {"schema": {"type": "object", "properties": {}}}}},
      "default": {"$ref": "#/components/responses/Error"}
    }
  }
},`, path, method, role, strings.Join(parameters, ", "))
}
