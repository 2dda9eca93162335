package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/federation"
)

// Many problems fit a screen because those of one kind share a paragraph.
const (
	mostAlike      = 2  // are told one by one
	mostNamed      = 10 // sites in a shared paragraph
	mostParagraphs = 8
)

// problems expects them worst first, with those of one kind together and the oldest first.
// The commands in their advice act at the site here, which is empty if unknown.
func (p statusPage) problems(problems []federation.Problem, here string) {
	for told := 0; len(problems) > 0; told++ {
		if told == mostParagraphs && !p.allRows {
			p.paragraph("%s of other kinds; --all lists them.", output.Count(countProblems(problems), "more problem"))
			return
		}
		first := problems[0]
		alike := 1
		for alike < len(problems) && problems[alike].Code == first.Code && problems[alike].Severity == first.Severity && problems[alike].Stale == first.Stale {
			alike++
		}
		fmt.Fprintln(p.out)
		if p.allRows || alike <= mostAlike {
			for i := range alike {
				p.similarProblems(problems[i : i+1])
			}
		} else {
			p.similarProblems(problems[:alike])
		}
		if first.Action != "" {
			p.detail("What to do: " + first.Action + whereToAct(problems[:alike], here))
		}
		problems = problems[alike:]
	}
}

// whereToAct completes advice whose command sees only one site, and so would find nothing wrong here.
func whereToAct(alike []federation.Problem, here string) string {
	for _, p := range alike {
		if p.Site != here && (strings.Contains(p.Action, "`ferry parked`") || strings.Contains(p.Action, "`ferry limits`")) {
			return fmt.Sprintf(" Run that at %[1]s, or with `--site %[1]s` at a site that manages it.", p.Site)
		}
	}
	return ""
}

func countProblems(problems []federation.Problem) (count int) {
	for _, p := range problems {
		count += 1 + p.More
	}
	return count
}

// similarProblems gives each site its own time, and the words of the first.
func (p statusPage) similarProblems(group []federation.Problem) {
	first := group[0]
	var places, noticedBy, cutOff []string
	named := map[string]bool{}
	for _, each := range group {
		if !named[each.Site] {
			named[each.Site], places = true, append(places, strings.TrimSpace(each.Site+" for "+output.Seconds(each.ForSeconds)))
		}
		noticedBy, cutOff = append(noticedBy, each.NoticedBy...), append(cutOff, each.CutOff...)
	}
	title := fmt.Sprint(strings.ToUpper(first.Severity), " ", first.Code)
	if count := countProblems(group); count > 1 {
		title += fmt.Sprintf(" (%d)", count)
	}
	if title += ": " + firstOf(places, mostNamed); first.Stale {
		title += ", as reported " + ago(first.AgeSeconds, true)
	}
	output.Wrap(p.out, p.width, "", "    ", title)
	if len(group) > 1 {
		first.Message = "The oldest: " + first.Message
	}
	p.detail(first.Message)
	told := map[federation.Code]bool{first.Code: true}
	for _, effect := range first.Effects {
		if !told[effect.Code] || p.allRows {
			told[effect.Code] = true
			p.detail(fmt.Sprintf("%s: %s", effect.Code, effect.Message))
		}
	}
	var others []string
	if len(noticedBy) > 0 {
		others = append(others, "Noticed by "+someOf(noticedBy)+".")
	}
	if len(cutOff) > 0 {
		others = append(others, "It cuts off "+someOf(cutOff)+".")
	}
	if len(others) > 0 {
		p.detail(strings.Join(others, " "))
	}
}

func (p statusPage) detail(text string) { output.Wrap(p.out, p.width, "  ", "    ", text) }

func someOf(names []string) string {
	slices.Sort(names)
	return firstOf(slices.Compact(names), 3)
}

func firstOf(list []string, most int) string {
	if len(list) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(list[:most-1], ", "), len(list)-most+1)
	}
	return strings.Join(list, ", ")
}
