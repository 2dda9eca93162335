package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const regenerateReference = "go test ./cmd/ferry -run TestCommandReference -update-reference"

var updateReference = flag.Bool("update-reference", false, "rewrite docs/reference/commands.md from the commands' help")

func TestCommandReferenceMatchesTheHelp(t *testing.T) {
	path, want := filepath.Join(moduleRoot, "docs", "reference", "commands.md"), commandReference()
	if *updateReference {
		writeFile(t, path, want)
	}
	if got, err := os.ReadFile(path); err != nil || strings.ReplaceAll(string(got), "\r\n", "\n") != want {
		t.Errorf("docs/reference/commands.md differs from the commands' help. Edit the help in cmd/ferry, not the page, and run:\n\t%s", regenerateReference)
	}
}

// commandReference renders the whole command tree as one Markdown page.
func commandReference() string {
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	var page, sections strings.Builder
	fmt.Fprintf(&page, "# Commands\n\n<!-- Generated from the help in cmd/ferry. To update it: %s -->\n\n", regenerateReference)
	fmt.Fprintf(&page, "%s\n\n", helpAsMarkdown(root.Long))
	for _, group := range append(root.Groups(), &cobra.Group{Title: "Others:"}) {
		var links []string
		for _, command := range root.Commands() {
			if command.GroupID == group.ID && command.IsAvailableCommand() {
				links = append(links, fmt.Sprintf("[`%s`](#ferry-%[1]s)", command.Name()))
				writeCommand(&sections, command, "##")
			}
		}
		fmt.Fprintf(&page, "- %s %s\n", group.Title, strings.Join(links, ", "))
	}
	fmt.Fprintf(&page, "\n## Logging in\n\nThese flags go with `--node`, except for `ferry bench`. %s\n", helpAsMarkdown(newCredentialsHelp().Long))
	return page.String() + sections.String()
}

func writeCommand(page *strings.Builder, command *cobra.Command, level string) {
	fmt.Fprintf(page, "\n%s %s\n\n", level, command.CommandPath())
	if command.Name() == "completion" { // Cobra's own help for it takes four pages.
		page.WriteString("Print a completion script for `bash`, `zsh`, `fish` or `powershell`.\n\n```sh\nsource <(ferry completion bash)\n```\n")
		return
	}
	if strings.Contains(command.Use, " ") {
		fmt.Fprintf(page, "`%s %s`\n\n", command.Parent().CommandPath(), command.Use)
	}
	description := command.Long
	if description == "" {
		description = command.Short + "."
	}
	examples := strings.ReplaceAll("\n"+command.Example, "\n  ", "\n")
	fmt.Fprintf(page, "%s\n\n```sh%s\n```\n", helpAsMarkdown(description), examples)
	writeFlags(page, command)
	for _, child := range command.Commands() {
		writeCommand(page, child, level+"#")
	}
}

// writeFlags only names the flags that many commands share, since the top of the page explains them, and those of its parent.
func writeFlags(page *strings.Builder, command *cobra.Command) {
	common := &cobra.Command{}
	new(nodeOptions).register(common)
	new(nodeOptions).registerSite(common, "site")
	var rows, shared []string
	command.Flags().VisitAll(func(f *pflag.Flag) {
		if same := common.Flags().Lookup(f.Name); same != nil && same.Usage == f.Usage {
			switch f.Name {
			case "node", "json":
				shared = append(shared, "`--"+f.Name+"`")
			case "site":
				shared = append(shared, "[`--site`](../how-to/change-the-topology.md#act-at-another-site)")
			}
			return
		}
		if parent := command.Parent().Flags().Lookup(f.Name); parent != nil && parent.Usage == f.Usage && parent.DefValue == f.DefValue {
			shared = append(shared, "`--"+f.Name+"`")
			return
		}
		placeholder, usage := pflag.UnquoteUsage(f)
		switch f.DefValue {
		case "", "0", "0s", "false", "[]":
		default:
			usage += " (default " + strings.Trim(f.DefValue, "[]") + ")"
		}
		rows = append(rows, fmt.Sprintf("| `%s` | %s |\n", strings.TrimSpace("--"+f.Name+" "+strings.ToUpper(placeholder)), markCode(usage)))
	})
	if len(rows) > 0 {
		page.WriteString("\n| Flag | Meaning |\n|---|---|\n" + strings.Join(rows, ""))
	}
	if len(shared) > 0 {
		fmt.Fprintf(page, "\nAlso: %s.\n", strings.Join(shared, ", "))
	}
}

// helpAsMarkdown keeps indented paragraphs, which are tables, as they are laid out.
func helpAsMarkdown(help string) string {
	paragraphs := strings.Split(help, "\n\n")
	for i, paragraph := range paragraphs {
		if strings.HasPrefix(paragraph, "  ") {
			paragraphs[i] = "```text" + strings.ReplaceAll("\n"+paragraph, "\n  ", "\n") + "\n```"
		} else {
			paragraphs[i] = markCode(paragraph)
		}
	}
	return strings.Join(paragraphs, "\n\n")
}

// literal matches what a user types: a quoted command, a flag, a variable, a name with an underscore, a TOML table or a URL.
var literal = regexp.MustCompile(`'ferry [^']*'|--[a-z][a-z-]*|\$?\b\w+_\w+|\[+[a-z]+\]+|\b[a-z]+://(?:\S*\w)?|\\x\w+|\*`)

func markCode(text string) string {
	return literal.ReplaceAllStringFunc(text, func(match string) string { return "`" + strings.Trim(match, "'") + "`" })
}
