package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/node"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

// errReported ends a command with status 1 after it has itself said what failed.
var errReported = errors.New("failed")

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ferry",
		Short: "A message broker for sites joined by unreliable links",
		Long: `Ferry is a message broker for sites joined by unreliable links. One topology file
says what flows where, each site runs one node, and clients connect to their own
site.

Commands that talk to a node take --node URL. The default is $FERRY_NODE, or else
http://127.0.0.1:15672. If the node has users, see 'ferry help credentials'.

Results go to standard output, as JSON if you give --json. Progress and logs go to
standard error. Control characters are printed as escapes such as \x1b. The exit
status is 0 for success, 1 when the check or operation failed, and 2 for wrong
usage.`,
		Example: `  ferry demo
  ferry examples --out configs
  ferry init configs/two-sites.toml --out net
  ferry run net/hub`,
		Version:       node.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Run:", newDemoCommand(), newExamplesCommand(), newInitCommand(), newInviteCommand(), newJoinCommand(), newRunCommand(), newStatusCommand())
	group("Messages:", newPubCommand(), newSubCommand(), newSubscriptionsCommand(), newParkedCommand(), newBenchCommand())
	group("Study a topology:", newCheckCommand(), newGraphCommand(), newExplainCommand(), newSimCommand())
	group("Change a running network:", newPlanCommand(), newApplyCommand(), newHistoryCommand(), newRollbackCommand(), newRekeyCommand(), newRevokeCommand())
	group("Look after a site:", newDoctorCommand(), newBackupCommand(), newRestoreCommand(), newRecoverCommand())
	group("Operate:", newAuditCommand(), newTraceCommand(), newLinkCommand(), newLimitsCommand(), newLogLevelCommand())
	group("Users:", newPasswdCommand())
	group("Migrate:", newImportCommand())
	root.AddCommand(newVersionCommand(), newCredentialsHelp())
	addCompletions(root)
	return root
}

// execute runs one command line and returns its exit status.
func execute(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	// Whatever cobra refuses before a command starts is wrong usage.
	started := false
	onStart(root, func() { started = true })
	command, err := root.ExecuteC()
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return exitFailed
	}
	fmt.Fprintf(stderr, "%s: %s\n", command.CommandPath(), output.EscapeLines(err.Error()))
	if started && !errors.As(err, new(usage.Error)) {
		return exitFailed
	}
	fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", command.CommandPath())
	return exitUsage
}

func onStart(command *cobra.Command, note func()) {
	if run := command.RunE; run != nil {
		command.RunE = func(command *cobra.Command, args []string) error {
			note()
			return run(command, args)
		}
	}
	for _, child := range command.Commands() {
		onStart(child, note)
	}
}

// untilSignal returns a context that SIGINT or SIGTERM ends. A second signal ends the process.
func untilSignal(command *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// takes accepts exactly the named arguments, and names the one that is missing.
func takes(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s is missing", names[len(args)])
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}
