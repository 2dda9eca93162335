package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

const (
	watchInterval = 2 * time.Second
	clearScreen   = "\x1b[H\x1b[2J"
)

// statusView says what `ferry status` shows.
type statusView struct {
	site              string
	all, local, watch bool
}

func newStatusCommand() *cobra.Command {
	var o nodeOptions
	var view statusView
	command := &cobra.Command{
		Use:   "status",
		Short: "Show the network's problems, sites, links and backlogs",
		Long: `Show the whole network from one node, with problems first. The node asks every site
that it can reach. For the others it shows their last report and its age, so this
works while links are down.

Exit status 0 means that the node answered, even if it reports problems.`,
		Example: `  ferry status --watch
  ferry status --site shop-17
  ferry status --node http://127.0.0.1:15673 --json`,
		Args: takes(),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, _ []string) error {
			if view.local && view.site != "" {
				return usage.Errorf("--local cannot be combined with --site, because it asks no other site")
			}
			if view.watch {
				ctx, stop := untilSignal(command)
				defer stop()
				return view.keepShowing(ctx, command, api, o.asJSON)
			}
			status, err := view.fetch(command.Context(), api)
			if err != nil {
				return err
			}
			if o.asJSON {
				return output.JSON(command.OutOrStdout(), status)
			}
			view.print(command.OutOrStdout(), output.Width(command.OutOrStdout()), status)
			return nil
		}),
	}
	o.register(command)
	flags := command.Flags()
	flags.StringVar(&view.site, "site", "", "show the site of this `NAME` in full")
	flags.BoolVar(&view.all, "all", false, "list every problem, row and column; by default it fits a terminal")
	flags.BoolVar(&view.local, "local", false, "show only what this node already knows, without asking other sites")
	flags.BoolVar(&view.watch, "watch", false, "refresh every 2 s; with --json, print one line each time")
	return command
}

func (v statusView) fetch(ctx context.Context, api *apiclient.Client) (status node.Status, err error) {
	if v.local {
		return api.LocalStatus(ctx)
	}
	if v.site != "" {
		return api.SiteStatus(ctx, v.site)
	}
	err = api.Get(ctx, "status", nil, &status)
	return status, err
}

// keepShowing survives a restart of the node. Meanwhile it shows the error, so that old figures are not taken for current ones.
func (v statusView) keepShowing(ctx context.Context, command *cobra.Command, api *apiclient.Client, asJSON bool) error {
	out := command.OutOrStdout()
	for first := true; ; first = false {
		asking, cancel := context.WithTimeout(ctx, 15*time.Second)
		status, err := v.fetch(asking, api)
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && first:
			return err
		case err != nil && asJSON:
			err = output.JSONLine(out, map[string]string{"error": err.Error()})
		case asJSON:
			err = output.JSONLine(out, status)
		default:
			var page bytes.Buffer
			fmt.Fprintln(&page, time.Now().Format(time.TimeOnly))
			if err != nil {
				fmt.Fprintln(&page, output.Escape(err.Error()))
			} else {
				v.print(&page, output.Width(out), status)
			}
			err = drawPage(out, page.Bytes())
		}
		if err != nil {
			return err
		}
		select {
		case <-time.After(watchInterval):
		case <-ctx.Done():
			return nil
		}
	}
}

// drawPage replaces a terminal's screen with as much of the page as fits, so that the problems stay in sight.
func drawPage(out io.Writer, page []byte) error {
	if file, ok := out.(*os.File); ok {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			screen := []byte(clearScreen)
			for line := range bytes.Lines(page) {
				if height -= (len(bytes.Runes(line))-2)/width + 1; height < 1 {
					break
				}
				screen = append(screen, line...)
			}
			_, err = out.Write(screen)
			return err
		}
	}
	_, err := out.Write(append(page, '\n'))
	return err
}

func (v statusView) print(out io.Writer, width int, s node.Status) {
	title := fmt.Sprintf("Site %s of network %s, topology version %d", s.Site, s.Network, s.Topology.Version)
	if s.Network == "" {
		title = "Stand-alone broker"
	}
	if len(s.Replicas) > 0 && len(s.Sites) == 0 {
		title += fmt.Sprintf(", as replica %s sees it without a leader.", s.Replica)
	} else {
		title += ", " + output.Bytes(s.DiskBytes) + " on disk."
	}
	if v.site != "" {
		title, s = focus(s, v.site, title)
	}
	statusPage{out: out, width: width, allRows: v.all || v.site != "", allColumns: v.all}.print(title, s, v.site)
}

// focus narrows a status to one site: its own report, and the problems that other sites report about it.
func focus(s node.Status, name, ownTitle string) (title string, narrowed node.Status) {
	s.Sites = slices.DeleteFunc(s.Sites, func(site federation.SiteStatus) bool { return site.Name != name })
	s.Problems = slices.DeleteFunc(s.Problems, func(p federation.Problem) bool {
		return !slices.Contains(slices.Concat([]string{p.Site, p.ReportedBy}, p.NoticedBy, p.CutOff), name)
	})
	if name == s.Site || len(s.Sites) == 0 {
		return ownTitle, s
	}
	narrowed = node.Status{Site: s.Site, Status: federation.Status{Topology: s.Topology, Sites: s.Sites, Problems: s.Problems}}
	r := s.Sites[0].Report
	if r == nil {
		return fmt.Sprintf("Site %s has not reported to %s.", name, s.Site), narrowed
	}
	narrowed.Links, narrowed.Backlogs, narrowed.Relayed, narrowed.Arrivals, narrowed.Parked = r.Links, r.Backlogs, r.Relayed, r.Arrivals, r.Parked
	for _, q := range r.Queues {
		narrowed.Queues = append(narrowed.Queues, node.QueueStatus{
			Vhost: q.Vhost, Name: q.Name, Ready: q.Ready, Unacked: q.Unacked, Waiting: q.Waiting, Delayed: q.Delayed, Consumers: q.Consumers, Bytes: q.Bytes,
			Expired: q.Dropped, Discarded: q.Discarded,
		})
	}
	return fmt.Sprintf("Site %s, as reported to %s %s, with %s on disk.", name, s.Site, ago(r.AgeSeconds, r.Stale), output.Bytes(r.DiskBytes)), narrowed
}
