package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// section is the part of the page that lies between the markers.
func (all results) section() string {
	var page strings.Builder
	page.WriteString("\n" + all.targets())
	names, outcomes := all.inOrder()
	if missing := slices.DeleteFunc(rowNames(), func(name string) bool { return all[name] != nil }); len(missing) > 0 {
		fmt.Fprintf(&page, "\nNot measured: `%s`.\n", strings.Join(missing, "`, `"))
	}
	fmt.Fprintf(&page, "\n![Ferry beside its peers, as in the table below](../%s)\n\n%s\n", chartFile, all.details())
	var settings []string
	rows := map[string][]string{}
	for i, o := range outcomes {
		if rows[o.Setting] == nil {
			settings = append(settings, o.Setting)
		}
		rows[o.Setting] = append(rows[o.Setting], names[i])
	}
	for _, setting := range settings {
		if len(settings) > 1 {
			setting += ": `" + strings.Join(rows[setting], "`, `") + "`"
		}
		fmt.Fprintf(&page, "Measured on %s.\n\n", setting)
	}
	return page.String()
}

func (all results) tables() string { return all.details() + "\n" + all.targets() }

// targets never says "yes" for a row in which something failed: the peer that failed may have been the best.
func (all results) targets() string {
	table := "| Case | Target | Measured | Met |\n|---|---|---|---|\n"
	names, outcomes := all.inOrder()
	for i, o := range outcomes {
		for _, v := range o.Verdicts {
			met := "**no**"
			if v.Target == "" {
				met = "" // a figure with nothing to compare
			} else if v.Met && len(o.Failures) > 0 {
				met = "unproven"
			} else if v.Met {
				met = "yes"
			}
			table += tableLine(v.Case, v.Target, v.Measured, met)
		}
		for _, failure := range o.Failures {
			table += tableLine("`"+names[i]+"`", "", failure, "**failed**")
		}
	}
	return table
}

// details has a line for each case.
func (all results) details() string {
	table := "| Case | Unit | Results; † confirms without fsync |\n|---|---|---|\n"
	for _, figures := range all.cases() {
		var results []string
		for _, f := range figures {
			results = append(results, fmt.Sprintf("%s%s: **%s**", f.Broker, map[bool]string{false: "†"}[f.Fsync], f.number()))
		}
		table += tableLine(figures[0].Case, figures[0].Unit, strings.Join(results, "; "))
	}
	return table
}

func tableLine(cells ...string) string {
	for i, cell := range cells {
		cells[i] = strings.NewReplacer("|", `\|`, "<", "&lt;").Replace(cell)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

func (f figure) amount() string {
	if f.Unit == ofLink {
		return f.number() + f.Unit
	}
	return f.number() + " " + f.Unit
}

func (f figure) number() string {
	switch {
	case f.Unit == ofLink:
		return fmt.Sprintf("%.1f", f.Value)
	case f.Value < 100:
		return fmt.Sprintf("%.2f", f.Value)
	}
	return grouped(f.Value)
}

// grouped writes three significant digits, with commas.
func grouped(value float64) string {
	unit := math.Pow10(max(0, len(fmt.Sprintf("%.0f", value))-3))
	digits := fmt.Sprintf("%.0f", math.Round(value/unit)*unit)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
