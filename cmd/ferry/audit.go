package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/federation"
)

func newAuditCommand() *cobra.Command {
	var o nodeOptions
	var site string
	var all, acceptLosses bool
	command := &cobra.Command{
		Use:   "audit",
		Short: "Account for every message between sites",
		Long: `For each pair of sites, compare what one has sent with what the other has received:
confirmed = delivered + held + dropped. You can run it while messages flow.

Exit status 1 means that some messages are unaccounted for, or were lost with a
disk. Sites that could not be asked are listed, and do not change the exit status.`,
		Example: `  ferry audit
  ferry audit --site shop-17 --json`,
		Args: takes(),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, _ []string) error {
			var audit federation.Audit
			if err := api.Get(command.Context(), "audit", nil, &audit); err != nil {
				return err
			}
			unaccounted := slices.ContainsFunc(audit.Flows, func(f federation.Flow) bool { return f.Unaccounted != 0 })
			if site != "" {
				audit.Flows = slices.DeleteFunc(audit.Flows, func(f federation.Flow) bool { return f.From != site && f.To != site })
				// A retired site may still have flows, and a mistyped one must not look clean.
				if len(audit.Flows) == 0 {
					if err := api.Get(command.Context(), "status", url.Values{"site": {site}}, new(struct{})); err != nil {
						return err
					}
				}
			}
			if !o.asJSON {
				printAudit(command.OutOrStdout(), audit, unaccounted, all || site != "")
			} else if err := output.JSON(command.OutOrStdout(), audit); err != nil {
				return err
			}
			if unaccounted || !audit.Balanced && !acceptLosses {
				return errReported
			}
			return nil
		}),
	}
	o.register(command)
	flags := command.Flags()
	flags.StringVar(&site, "site", "", "list only the flows from and to this `SITE`; the total and the exit status still cover the whole network")
	flags.BoolVar(&all, "all", false, "list every flow; by default long tables are shortened")
	flags.BoolVar(&acceptLosses, "accept-losses", false, "exit 0 even if messages were lost with a wiped or damaged disk")
	return command
}

func printAudit(out io.Writer, audit federation.Audit, unaccounted, all bool) {
	urgency := func(f federation.Flow) int64 {
		if f.Unaccounted != 0 || f.Lost != 0 {
			return 1 << 62
		}
		return f.Held
	}
	slices.SortStableFunc(audit.Flows, func(a, b federation.Flow) int { return cmp.Compare(urgency(b), urgency(a)) })
	flows, notes := output.NewTable("FROM", "TO", "CONFIRMED", "DELIVERED", "HELD", "DROPPED", "REROUTED", "LOST", "UNACCOUNTED", "DETAIL"), output.NewTable("FROM", "TO", "FINDING")
	for _, f := range audit.Flows {
		to := cmp.Or(f.To, "(any)")
		flows.Add(f.From, to, f.Confirmed, f.Delivered, f.Held, dropped(f.Account), f.Released-f.Abandoned, f.Lost, f.Unaccounted, flowDetail(f, audit.NotAsked))
		for _, note := range f.Notes {
			notes.Add(f.From, to, note)
		}
	}
	var parked, overflowed, outside int64
	kept := output.NewTable("AT SITE", "PARKED", "DISCARDED", "OVERFLOWED", "UNROUTED", "DAMAGED")
	for _, k := range audit.Sites {
		if k.Parked+k.Discarded+k.ParkedDropped+k.Unrouted+k.Damaged > 0 {
			kept.Add(k.Site, k.Parked, k.Discarded, k.ParkedDropped, k.Unrouted, k.Damaged)
		}
		parked, overflowed, outside = parked+k.Parked, overflowed+k.ParkedDropped, outside+k.OutsideWaiting
	}
	absent := notAskedTable(audit.NotAsked)

	t := audit.Total
	fmt.Fprintf(out, "%d confirmed = %d delivered + %d held + %d dropped", t.Confirmed, t.Delivered, t.Held, dropped(t))
	if rerouted := t.Released - t.Abandoned; rerouted != 0 {
		fmt.Fprintf(out, " + %d rerouted", rerouted)
	}
	if t.Lost != 0 || t.Unaccounted != 0 {
		fmt.Fprintf(out, " + %d lost + %d unaccounted for", t.Lost, t.Unaccounted)
	}
	fmt.Fprintf(out, ".\n%s.\n", auditVerdict(audit, unaccounted))
	if parked > 0 {
		fmt.Fprintf(out, "Parked, and in no queue: %s; see 'ferry parked' at the sites below.\n", output.Count(parked, "message"))
	}
	if overflowed > 0 {
		fmt.Fprintf(out, "Dropped because the space for parking was full: %s.\n", output.Count(overflowed, "message"))
	}
	if outside > 0 {
		fmt.Fprintf(out, "Taken from outside brokers, and waiting for room in a backlog: %s.\n", output.Count(outside, "message"))
	}
	printTransformed(out, audit.Sites)
	absent.Print(out, "\n")
	for _, section := range []*output.Table{notes, flows, kept} {
		printSome(out, section, all)
	}
}

func auditVerdict(audit federation.Audit, unaccounted bool) (verdict string) {
	switch {
	case unaccounted:
		return "Some messages are unaccounted for"
	case !audit.Balanced:
		verdict = "Some messages were lost with a disk; all others are accounted for"
	case audit.Total.Forgotten > 0:
		verdict = "A sending site was wiped or restored, so messages that only it held cannot be counted; all others are accounted for"
	case len(audit.Retired) > 0:
		verdict = "Messages are accounted for"
	default:
		verdict = "Every message is accounted for"
	}
	if silent := slices.DeleteFunc(slices.Clone(audit.NotAsked), func(a federation.Absent) bool { return a.NotInstalled }); len(silent) > 0 {
		verdict += fmt.Sprintf(" at the sites that answered; %s could not be asked", output.Count(len(silent), "site"))
	} else if len(audit.Retired) > 0 {
		verdict += " between the sites that remain"
	}
	if len(audit.Retired) > 0 {
		verdict += fmt.Sprintf(".\nMessages to or from %s cannot be checked, so any that were lost there are not counted", output.Count(len(audit.Retired), "retired site"))
	}
	return verdict
}

// dropped counts the messages that a backlog rule dropped, and those whose destination was removed from the topology.
func dropped(a federation.Account) int64 { return a.Dropped + a.Skipped + a.Abandoned }

func notAskedTable(notAsked []federation.Absent) *output.Table {
	absent, byReason := output.NewTable("NOT ASKED", "BECAUSE"), map[string][]string{}
	for _, a := range notAsked {
		byReason[a.Reason] = append(byReason[a.Reason], a.Site)
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		for sites := range slices.Chunk(byReason[reason], 8) {
			absent.Add(strings.Join(sites, ", "), reason)
		}
	}
	return absent
}

// whyUnverified names the end of a flow that gave no count.
func whyUnverified(f federation.Flow, notAsked []federation.Absent) string {
	var silent []string
	for _, absent := range notAsked {
		if absent.Site == f.From || absent.Site == f.To {
			silent = append(silent, absent.Site)
		}
	}
	if len(silent) == 0 {
		return "one of the two sites has left the topology"
	}
	return strings.Join(silent, " and ") + " could not be asked"
}

func flowDetail(f federation.Flow, notAsked []federation.Absent) string {
	var parts []string
	for _, h := range f.HeldAt {
		if h.Site == f.From {
			parts = append(parts, "held at "+h.Site)
		} else {
			parts = append(parts, fmt.Sprintf("%s has copies of %d", h.Site, h.Messages))
		}
	}
	if f.Abandoned > 0 {
		parts = append(parts, fmt.Sprintf("%d dropped when %s was retired", f.Abandoned, f.To))
	}
	if rerouted := f.Released - f.Abandoned; rerouted > 0 {
		parts = append(parts, fmt.Sprintf("%d taken back by %s, for another site or to be parked", rerouted, f.From))
	}
	for _, d := range f.DroppedBy {
		parts = append(parts, fmt.Sprintf("%d dropped by %s of lane %q", d.Messages, cmp.Or(strings.Join(d.Rules, " or "), "a rule"), d.Lane))
	}
	if f.Skipped > 0 {
		parts = append(parts, fmt.Sprintf("%d counted as dropped may still arrive", f.Skipped))
	}
	if slices.ContainsFunc(notAsked, func(a federation.Absent) bool { return a.NotInstalled && a.Site == f.To }) {
		parts = append(parts, f.To+" is not installed")
	} else if !f.Verified {
		parts = append(parts, "not verified: "+whyUnverified(f, notAsked))
	}
	return strings.Join(parts, "; ")
}
