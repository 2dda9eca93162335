package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations"
	"github.com/ferrymq/ferry/topology"
)

// completionTimeout is how long a Tab key may wait for a node.
const completionTimeout = time.Second

// fixedValues are the choices of flags that take one of a few words, by flag or by command and flag.
var fixedValues = map[string][]string{
	"body":         {"json", "random"},
	"content-type": {"application/json", "application/octet-stream", "text/plain"},
	"durability":   {"sync", "relaxed", "transient"},
	"graph format": {"svg", "dot", "mermaid"},
	"log-format":   {"text", "json"},
	"log-level":    {"debug", "info", "warn", "error"},
}

// addCompletions teaches the shell every argument and flag. It goes by the placeholders
// in each command's help, such as FILE and SITE, so a new command needs nothing of its own.
func addCompletions(command *cobra.Command) {
	if command.ValidArgsFunction == nil && command.ValidArgs == nil && !command.HasSubCommands() {
		command.ValidArgsFunction = completeArgument
	}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		// The only refusal is for a flag that has a completion of its own.
		_ = command.RegisterFlagCompletionFunc(flag.Name, func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if words, found := fixedValues[command.Name()+" "+flag.Name]; found {
				return offer(words, typed)
			} else if words, found := fixedValues[flag.Name]; found {
				return offer(words, typed)
			}
			placeholder, _ := pflag.UnquoteUsage(flag)
			if flag.Name == "queue" || flag.Name == "exchange" {
				placeholder = flag.Name
			}
			return completeValue(command, args, strings.ToUpper(placeholder), typed)
		})
	})
	for _, child := range command.Commands() {
		addCompletions(child)
	}
}

func completeArgument(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	placeholders := strings.Fields(command.Use)[1:]
	if last := len(placeholders) - 1; last >= 0 && last < len(args) && strings.Contains(placeholders[last], "...") {
		args = args[:last]
	}
	if len(args) >= len(placeholders) || slices.ContainsFunc(placeholders[:len(args)], func(word string) bool { return strings.Contains(word, "|") || strings.Contains(word, "--") }) {
		return offer(nil, typed)
	}
	if command.Name() == "examples" {
		files, _ := exampleFiles() // they are compiled in
		return offer(slices.Collect(maps.Keys(files)), typed)
	}
	return completeValue(command, args, strings.Trim(placeholders[len(args)], "[]."), typed)
}

func completeValue(command *cobra.Command, args []string, placeholder, typed string) ([]string, cobra.ShellCompDirective) {
	switch placeholder {
	case "FILE", "SITE=FILE", "FILE=VHOST":
		return nil, cobra.ShellCompDirectiveDefault
	case "FOLDER", "NET", "SITE_DIR":
		return nil, cobra.ShellCompDirectiveFilterDirs
	case "SCENARIO|TOPOLOGY":
		// A shell offers either words or files, so files follow once no ready name fits.
		if ready, directive := offer(simulations.Ready(), typed); len(ready) > 0 {
			return ready, directive
		}
		fallthrough
	case "TOPOLOGY":
		return []string{"toml"}, cobra.ShellCompDirectiveFilterFileExt
	case "SITE", "SITES", "EXCHANGE", "QUEUE", "VHOST":
		return offer(knownNames(command, args)[strings.TrimSuffix(placeholder, "S")], typed)
	}
	return offer(nil, typed)
}

// offer leaves out names that would break the shell's one-a-line protocol or the terminal.
func offer(words []string, typed string) ([]string, cobra.ShellCompDirective) {
	words = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(words))), func(word string) bool {
		return word == "" || !strings.HasPrefix(word, typed) || strings.ContainsFunc(word, unsafeForShell)
	})
	return words, cobra.ShellCompDirectiveNoFileComp
}

// unsafeForShell matters because any client may name a queue, and bash expands the words that it is offered.
func unsafeForShell(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune("`$\\\"'(){}[]<>|&;*?!~#", r)
}

// knownNames come from the topology file on the command line, or else from the node, by placeholder.
func knownNames(command *cobra.Command, args []string) map[string][]string {
	names := map[string][]string{}
	add := func(placeholder, name, vhost string) {
		names[placeholder], names["VHOST"] = append(names[placeholder], name), append(names["VHOST"], vhost)
	}
	if strings.Contains(command.Use, "TOPOLOGY") && len(args) > 0 {
		if network, _ := topology.Load(args[0]); network != nil {
			for _, site := range network.Sites() {
				add("SITE", site.Name, "")
				for _, exchange := range network.SiteConfig(site.Name).Exchanges {
					add("EXCHANGE", exchange.Name, exchange.Vhost)
				}
			}
		}
		return names
	}
	status := statusForCompletion(command)
	for _, site := range status.Sites {
		add("SITE", site.Name, "")
	}
	for _, queue := range status.Queues {
		add("QUEUE", queue.Name, queue.Vhost)
	}
	return names
}

// statusForCompletion is empty if the node does not answer: a completion has no way to show an error.
func statusForCompletion(command *cobra.Command) (status node.Status) {
	given := func(name string) string {
		value, _ := command.Flags().GetString(name) // empty where the command lacks the flag
		return value
	}
	if command.Flags().Lookup("node") == nil {
		return status
	}
	api, err := apiclient.New(apiclient.NodeURL(given("node")), apiclient.Login{
		User: given("user"), PasswordFile: given("password-file"), TokenFile: given("token-file"),
		CAFile: given("ca-file"), CertFile: given("cert-file"), KeyFile: given("key-file"),
	})
	if err != nil {
		return status
	}
	ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
	defer cancel()
	// Asking the local scope costs the WAN nothing.
	if api.Get(ctx, "status", map[string][]string{"scope": {"local"}}, &status) != nil {
		return node.Status{}
	}
	return status
}
