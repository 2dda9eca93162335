package topology

import (
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/field"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// readClientArguments reads the arguments with which clients declare an entry's exchange or queue. It gives nil without the key.
func readClientArguments(entry tomlfile.Value) map[string]any {
	table := entry.Get("client_arguments")
	if !table.Exists() {
		return nil
	}
	arguments := map[string]any{}
	for _, name := range table.Keys() {
		switch v := table.Get(name); {
		case name == "" || len(name) > field.MaxNameBytes:
			v.Report(quote(name)+" cannot be an argument's name", fmt.Sprintf("use 1 to %d bytes", field.MaxNameBytes))
		case !isHeaderValue(v.Raw()):
			v.Report(fmt.Sprintf("the argument %s must be text, a number, true or false", quote(name)), `write "*" for any value`)
		default:
			arguments[name] = v.Raw()
		}
	}
	return arguments
}

func formatClientArguments(arguments map[string]any) string {
	if arguments == nil {
		return ""
	}
	return "{" + strings.TrimSpace(headerTest{values: arguments}.formatSites()) + "}"
}
