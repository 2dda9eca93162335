package rabbitmq

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology"
)

// reportEndBytes keeps a long list of omissions from taking the file past a topology's 1 MiB.
const reportEndBytes = 1000 << 10

// entry is one table of the topology file.
type entry struct {
	section, header string
	subject         string // what notes call it
	sites           []*site
	comments        []string
	lines           []line

	disabled    bool // commented out
	required    bool // the file is no use without it
	mustNotLoop bool // it stands for a federation link, which counts hops where a shovel does not
}

type line struct {
	text, remark string
	optional     bool // the entry is of use without it
	disabled     bool
}

func setting(key, value string) line { return line{text: key + " = " + value} }

func vhostSetting(vhost string) []line {
	if vhost == defaultVhost {
		return nil
	}
	return []line{setting("vhost", quote(vhost))}
}

// merge adds an entry to a list, or only its sites if another says the same.
func merge(entries []*entry, e *entry) []*entry {
	for _, other := range entries {
		if slices.Equal(other.lines, e.lines) {
			other.sites = append(other.sites, e.sites...)
			for _, comment := range e.comments {
				if !slices.Contains(other.comments, comment) {
					other.comments = append(other.comments, comment)
				}
			}
			return entries
		}
	}
	return append(entries, e)
}

// origin is what a line of the file came from. Its line is nil for a header.
type origin struct {
	entry *entry
	line  *line
}

// render returns the file, and the origins of its settings by line number.
func render(report []string, entries []*entry) ([]byte, map[int]origin) {
	var out bytes.Buffer
	origins, number := map[int]origin{}, 0
	write := func(commented bool, text string) {
		if commented {
			text = strings.TrimSpace("# " + oneLine(text))
		}
		out.WriteString(text + "\n")
		number++
	}
	write(true, "Imported from RabbitMQ's definitions by ferry import rabbitmq.")
	if len(report) > 0 {
		write(true, "What could not be translated exactly is listed at the end.")
	}
	section := ""
	for _, e := range entries {
		if write(false, ""); e.section != section {
			section = e.section
			write(true, "--- "+section)
			write(false, "")
		}
		for _, comment := range e.comments {
			write(true, comment)
		}
		if e.header != "" {
			write(e.disabled, e.header)
			origins[number] = origin{entry: e}
		}
		for i, l := range e.lines {
			if l.remark != "" {
				l.text += " # " + oneLine(l.remark)
			}
			write(e.disabled || l.disabled, l.text)
			origins[number] = origin{e, &e.lines[i]}
		}
	}
	if len(report) > 0 {
		write(false, "")
		write(true, "--- Not translated exactly")
		write(true, "")
	}
	for i, text := range report {
		if out.Len()+len(text) > reportEndBytes {
			write(true, fmt.Sprintf("There is no room for %d more lines, which the command printed on standard error.", len(report)-i))
			break
		}
		write(true, text)
	}
	return out.Bytes(), origins
}

// removeInvalid comments out what the topology's checker refuses, until the file passes.
func (im *importer) removeInvalid(entries []*entry) (Result, error) {
	for {
		report := im.notes.lines()
		text, origins := render(report, entries)
		checked, problems := topology.Parse("output", text)
		if checked != nil {
			warnings := checked.Warnings()
			if !im.breakLoops(warnings, origins) {
				return Result{Topology: text, Report: strings.Join(report, "\n"), Warnings: warnings}, nil
			}
			continue
		}
		progress := false
		for _, problem := range problems {
			// Past its limit on entries of a kind, a topology would lose the rest one by one.
			if at := origins[problem.Line]; at.entry != nil && !problem.TooMany {
				progress = im.commentOut(at, problem.Message) || progress
			}
		}
		if !progress {
			return Result{}, fmt.Errorf("the definitions do not fit in a topology: %s; import fewer vhosts, or leave some queues to their clients", problems[0].Message)
		}
	}
}

// commentOut comments out a setting or a whole entry, and reports whether that changed the file.
func (im *importer) commentOut(at origin, why string) bool {
	e, subject := at.entry, at.entry.subject
	switch {
	case e.disabled || at.line != nil && at.line.disabled:
		return false
	case at.line != nil && at.line.optional:
		at.line.disabled, at.line.remark = true, why
		subject = strings.Trim(at.line.text, " ,") + " of " + subject
	case e.required:
		return false
	default:
		e.disabled, e.comments = true, append(e.comments, "Commented out: "+why)
	}
	for _, s := range e.sites {
		im.notes.add(s, subject+" ("+why+")", "Commented out, as the topology does not take it")
	}
	return true
}

func (im *importer) breakLoops(warnings []topology.Problem, origins map[int]origin) (broken bool) {
	for _, warning := range warnings {
		if at := origins[warning.Line]; at.entry != nil && at.entry.mustNotLoop && warning.Loop {
			broken = im.commentOut(at, warning.Message) || broken
		}
	}
	return broken
}
