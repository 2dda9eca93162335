package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/topology"
)

func newExplainCommand() *cobra.Command {
	var question topology.Question
	var asJSON bool
	var body string
	fields := headers{}
	command := &cobra.Command{
		Use:   "explain TOPOLOGY --from SITE --exchange NAME [--key KEY]",
		Short: "Say which queues would get a message, and why",
		Long: `Say which queues would get a message, over which path and under which rule, or why
none would. It reads only the file, so it assumes that every link is up, and does
not know the queues and bindings that clients declare.`,
		Example: `  ferry explain configs/two-sites.toml --from edge --exchange events --key door.open
  ferry explain configs/retail.toml --from shop-01 --exchange sales --key sale.card \
      --header amount=1200 --header currency=EUR`,
		Args: takes("TOPOLOGY"),
		RunE: func(command *cobra.Command, args []string) error {
			if question.From == "" || !command.Flags().Changed("exchange") {
				return usage.Errorf("say where the message is published, with --from SITE and --exchange NAME")
			}
			network, err := loadTopology(command, args[0])
			if err != nil {
				return err
			}
			var sample []byte
			if command.Flags().Changed("body") {
				sample = []byte(body)
			}
			question.Fields = fields
			explanation, err := network.ExplainBody(question, sample, fields.forJQ())
			if err != nil {
				return err
			}
			if asJSON {
				return output.JSON(command.OutOrStdout(), explanation)
			}
			_, err = fmt.Fprintln(command.OutOrStdout(), output.EscapeLines(explanation.String()))
			return err
		},
	}
	flags := command.Flags()
	flags.StringVar(&question.From, "from", "", "the `SITE` where the message is published")
	flags.StringVar(&question.Exchange, "exchange", "", "`NAME` of the exchange that it is published to")
	flags.StringVar(&question.Key, "key", "", "its routing `KEY`")
	flags.StringVar(&question.Vhost, "vhost", "/", "the exchange's `VHOST`")
	flags.Var(fields, "header", "a header or property for selectors; "+headerUsage)
	flags.StringVar(&body, "body", "", "its `JSON` body, to show what shovels' jq programs make of it")
	jsonFlag(command, &asJSON)
	return command
}

// forJQ gives the headers as a program sees them.
func (h headers) forJQ() map[string]any {
	values := map[string]any{}
	for name, value := range h {
		if whole, ok := value.(int64); ok {
			value = json.Number(fmt.Sprint(whole))
		}
		values[name] = value
	}
	return values
}
