package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/rollout"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

// defaultWait goes with --wait-for.
const defaultWait = time.Minute

// changeOptions are the flags that apply and rollback share.
type changeOptions struct {
	nodeOptions
	operatorDir string
	wait        time.Duration
	strand      bool
	noGrace     bool
	expect      uint64
	message     string
	waitFor     []string // as typed, and then the sites' names
	recorded    bool     // a change of keys is in the operator's folder
	keyChange   string   // what the version does to keys, which no plan shows
}

// changeReport is what --json prints.
type changeReport struct {
	node.Plan
	Applied bool                    `json:"applied"`
	Sites   []federation.SiteStatus `json:"sites,omitempty"`   // with --wait
	Lacking []string                `json:"lacking,omitempty"` // the sites still without the version after --wait
}

func newApplyCommand() *cobra.Command {
	var o changeOptions
	command := &cobra.Command{
		Use:   "apply TOPOLOGY --operator NET/operator",
		Short: "Sign a topology and apply it to a running network",
		Long: `Sign the file as the next version of the topology and send it to one node. The
network passes it on to every site, including those that reconnect later, and
nothing restarts. Every apply makes a new version, even of an unchanged file. If the
file adds sites, run 'ferry init' again first, or 'ferry invite' afterwards.

If the change would strand messages (see 'ferry plan'), nothing is applied and the
exit status is 1, unless you give --strand. If --wait runs out, the exit status is 1
but the version stays applied.

A queue that is in use cannot become a stream, or stop being one, and counts as
stranded. With --strand the version is applied and the exit status is 1. Its site
reports queue-type-pending, and changes the queue once it is idle.

With --json it prints the plan and applied. With --wait it adds sites, and lacking
if some sites do not have the version yet.`,
		Example: `  ferry plan network.toml
  ferry apply network.toml --operator net/operator --wait 30s`,
		Args: takes("TOPOLOGY"),
		RunE: o.action(func(command *cobra.Command, api *apiclient.Client, args []string) error {
			return o.change(command, api, func(rollout.Held) (*topology.Topology, error) {
				return loadTopology(command, args[0])
			})
		}),
	}
	o.register(command)
	return command
}

func (o *changeOptions) register(command *cobra.Command) {
	o.registerKey(command)
	command.Flags().BoolVar(&o.strand, "strand", false, "go ahead even if the change strands messages")
	command.Flags().BoolVar(&o.noGrace, "no-grace", false, "end removed rules immediately; backlogs that still need one are parked at their destinations")
	command.Flags().Uint64Var(&o.expect, "expect-version", 0, "go ahead only if the node runs version `N`")
	command.Flags().StringVar(&o.message, "message", "", "`TEXT` for 'ferry history'")
	command.Flags().StringSliceVar(&o.waitFor, "wait-for", nil, "wait only for this `SET` of sites, for --wait or else 1m")
}

// registerKey adds the flags of every command that signs a version.
func (o *changeOptions) registerKey(command *cobra.Command) {
	o.nodeOptions.register(command)
	flags := command.Flags()
	operatorFlag(command, &o.operatorDir)
	flags.DurationVar(&o.wait, "wait", 0, "wait up to this long for every site to have the version, and exit 1 if one does not")
	command.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case o.operatorDir == "":
			return errNoOperator
		case o.wait < 0:
			return usage.Errorf("--wait cannot be negative")
		}
		return nil
	}
}

// change signs the topology that choose returns as the node's next version, and applies it.
func (o *changeOptions) change(command *cobra.Command, api *apiclient.Client, choose func(rollout.Held) (*topology.Topology, error)) error {
	flags := command.Flags()
	return o.submit(command, api, func(operator *federation.Operator, held rollout.Held) ([]byte, error) {
		network, err := choose(held)
		if err != nil {
			return nil, err
		}
		if flags.Changed("wait-for") {
			if o.waitFor, err = network.Select(o.waitFor...); err != nil {
				return nil, fmt.Errorf("--wait-for: %w", err)
			}
			o.wait = cmp.Or(o.wait, defaultWait)
		}
		if flags.Changed("expect-version") {
			err = held.Expect(o.expect)
		} else {
			err = held.CheckUnseen(command.Context(), network)
		}
		if err := cmp.Or(err, operator.Annotate(time.Now(), o.message)); err != nil {
			return nil, err
		}
		if o.noGrace {
			return operator.SignWithoutGrace(network, held.Current)
		}
		return operator.Sign(network, held.Current)
	})
}

// submit applies the version that sign makes, and prints the outcome.
func (o *changeOptions) submit(command *cobra.Command, api *apiclient.Client, sign rollout.Signer) error {
	operator, err := openOperator(command, o.operatorDir)
	if err != nil {
		return err
	}
	_ = operator.Annotate(time.Now(), fmt.Sprintf("%.100s", o.keyChange)) // it is short enough
	change, err := rollout.Submit(command.Context(), api, operator, sign, rollout.Options{Strand: o.strand, KeysOnly: o.keyChange != ""})
	switch {
	case err != nil && o.recorded:
		return fmt.Errorf("%w; the change is saved in %s, and the next 'ferry apply' from there completes it", err, o.operatorDir)
	case err != nil:
		return err
	case !change.Applied:
		err = errors.New("nothing was applied, because the change may strand messages; let them drain, or add --strand")
	}
	if change.NotRemembered != nil {
		fmt.Fprintf(command.ErrOrStderr(), "warning: 'ferry invite' and the next apply will go by an older topology, because this one could not be saved: %s\n", output.Escape(change.NotRemembered.Error()))
	}
	if err = o.follow(command, change, err); err != nil {
		return err
	}
	return change.ConfirmQueueTypes(command.Context(), func(site string) {
		fmt.Fprintf(command.ErrOrStderr(), "warning: not verified at %s: a queue that is in use there keeps its old type, and 'ferry status' will say so\n", output.Escape(site))
	})
}

// follow prints the outcome, and with --wait which sites have the version.
func (o *changeOptions) follow(command *cobra.Command, change *rollout.Change, err error) error {
	version, report := change.Version, changeReport{Plan: change.Plan, Applied: change.Applied}
	out := command.OutOrStdout()
	if !o.asJSON {
		if o.keyChange == "" {
			printPlan(out, report.Plan)
		} else {
			fmt.Fprintf(out, "Version %d: %s.\n", report.Version, output.Escape(o.keyChange))
			printPlanDetails(out, report.Plan)
		}
		if report.Applied {
			fmt.Fprintf(out, "Applied version %d.\n", version.Number)
		}
	}
	if keyless := version.Keyless; report.Applied && len(keyless) > 0 {
		fmt.Fprintf(command.ErrOrStderr(), "There is no key yet for %s, such as %s; use 'ferry invite', or 'ferry init' and apply again.\n",
			output.Count(len(keyless), "site"), output.Escape(keyless[0]))
	}
	if report.Applied && o.wait > 0 {
		var seen rollout.Progress
		seen, err = change.Wait(command.Context(), o.wait, o.waitFor, func(have, total int) {
			fmt.Fprintf(command.ErrOrStderr(), "version %d is at %d of %s\n", version.Number, have, output.Count(total, "site"))
		})
		report.Sites, report.Lacking = seen.Sites, seen.Lacking
		if !o.asJSON {
			printProgress(out, seen)
		}
	}
	if o.asJSON {
		return errors.Join(err, output.JSON(out, report))
	}
	return err
}

func printProgress(out io.Writer, s rollout.Progress) {
	rows := output.NewTable("SITE", "VERSION", "STATE")
	for _, site := range s.Sites {
		rows.Add(site.Name, versionOf(site, s.Version), site.State)
	}
	rows.Print(out, "\n")
}
