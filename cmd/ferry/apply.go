package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

// changeOptions are the flags that apply and rollback share.
type changeOptions struct {
	nodeOptions
	operatorDir string
	wait        time.Duration
	strand      bool
	noGrace     bool
	recorded    bool // a change of keys is in the operator's folder
}

// signedVersions are the versions that a node holds.
type signedVersions struct{ Current, Previous []byte }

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
file adds sites, run 'ferry init' again first.

If the change would strand messages (see 'ferry plan'), nothing is applied and the
exit status is 1, unless you give --strand. If --wait runs out, the exit status is 1
but the version stays applied.

A queue becomes a stream, or stops being one, only while it is empty and has no
consumers. If it is in use at the node that you ask, the plan lists it as stranded.
If it is in use at another site, or you give --strand, the version is applied and
the exit status is 1. That site reports queue-type-pending, and changes the queue
once it is idle. A warning names any site that could not be asked.

With --json it prints version, changes, stranded and applied. With --wait it adds
sites, and lacking if some sites do not have the version yet.`,
		Example: `  ferry plan network.toml
  ferry apply network.toml --operator net/operator --wait 30s`,
		Args: takes("TOPOLOGY"),
		RunE: o.action(func(command *cobra.Command, api *apiClient, args []string) error {
			return o.change(command, api, func(signedVersions) (*topology.Topology, error) { return loadTopology(command, args[0]) })
		}),
	}
	o.register(command)
	return command
}

func (o *changeOptions) register(command *cobra.Command) {
	o.registerKey(command)
	command.Flags().BoolVar(&o.strand, "strand", false, "go ahead even if the change strands messages")
	command.Flags().BoolVar(&o.noGrace, "no-grace", false, "end removed rules immediately; backlogs that still need one are parked at their destinations")
}

// registerKey adds the flags of every command that signs a version.
func (o *changeOptions) registerKey(command *cobra.Command) {
	o.nodeOptions.register(command)
	flags := command.Flags()
	flags.StringVar(&o.operatorDir, "operator", "", "the operator's `FOLDER`, which 'ferry init' wrote")
	flags.DurationVar(&o.wait, "wait", 0, "wait up to this long for every site to have the version, and exit 1 if one does not")
	command.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case o.operatorDir == "":
			return usagef("--operator is required; give the folder with the network's key, as in --operator net/operator")
		case o.wait < 0:
			return usagef("--wait cannot be negative")
		}
		return nil
	}
}

// change signs the topology that choose returns as the node's next version, and applies it.
func (o *changeOptions) change(command *cobra.Command, api *apiClient, choose func(signedVersions) (*topology.Topology, error)) error {
	return o.submit(command, api, func(operator *federation.Operator, held signedVersions) ([]byte, error) {
		network, err := choose(held)
		if err != nil {
			return nil, err
		}
		if o.noGrace {
			return operator.SignWithoutGrace(network, held.Current)
		}
		return operator.Sign(network, held.Current)
	})
}

// submit applies the version that sign makes.
func (o *changeOptions) submit(command *cobra.Command, api *apiClient, sign func(*federation.Operator, signedVersions) ([]byte, error)) error {
	operator, err := federation.OpenOperator(o.operatorDir)
	if err != nil {
		return err
	}
	for _, path := range federation.ExposedKeys(o.operatorDir) {
		fmt.Fprintf(command.ErrOrStderr(), "warning: other users may read %s; chmod 600 it\n", printable(path))
	}
	api.operator = operator
	var held signedVersions
	if err := api.get(command.Context(), "topology", nil, &held); err != nil {
		return err
	}
	signed, err := sign(operator, held)
	if err != nil {
		return err
	}
	version, err := federation.ReadVersion(signed)
	if err != nil {
		return err
	}

	var report changeReport
	err = api.post(command.Context(), "topology", map[string]any{"signed": signed, "strand": o.strand}, &report.Plan)
	if refused, ok := errors.AsType[*refusal](err); ok && refused.Plan != nil {
		report.Plan, err = *refused.Plan, errors.New("nothing was applied, because the change may strand messages; let them drain, or add --strand")
	} else if err != nil && o.recorded {
		return fmt.Errorf("%w; the change is saved in %s, and the next 'ferry apply' from there completes it", err, o.operatorDir)
	} else if err != nil {
		return err
	}
	report.Applied = err == nil
	if err = o.follow(command, api, version, report, err); err != nil {
		return err
	}
	// The node may run a version that this program cannot read, and then there is nothing to compare.
	if before, unreadable := federation.ReadVersion(held.Current); unreadable == nil {
		err = confirmTypeChanges(command, api, version, topology.StreamChanges(before.Topology, version.Topology))
	}
	return err
}

// follow prints the outcome, and with --wait how far the version has spread.
func (o *changeOptions) follow(command *cobra.Command, api *apiClient, version federation.Version, report changeReport, err error) error {
	out := command.OutOrStdout()
	if !o.asJSON {
		printPlan(out, report.Plan)
		if report.Applied {
			fmt.Fprintf(out, "Applied version %d.\n", version.Number)
		}
	}
	if report.Applied && o.wait > 0 {
		var seen spread
		seen, err = awaitSpread(command, api, version, o.wait)
		report.Sites, report.Lacking = seen.sites, seen.lacking
		if !o.asJSON {
			seen.print(out)
		}
	}
	if o.asJSON {
		return errors.Join(err, printJSON(out, report))
	}
	return err
}
