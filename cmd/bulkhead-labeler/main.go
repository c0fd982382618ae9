// Command bulkhead-labeler announces the labels that its node is going to get.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"bulkhead.dev/bulkhead/daemon"
	"bulkhead.dev/bulkhead/internal/version"
)

func main() {
	var options daemon.Options
	command := &cobra.Command{
		Use:          "bulkhead-labeler",
		Short:        "Announce the labels that this node is going to get",
		Version:      version.String(),
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return daemon.Run(ctx, options, command.OutOrStdout(), command.ErrOrStderr())
		},
	}
	options.AddFlags(command.Flags())
	if command.Execute() != nil {
		os.Exit(1)
	}
}
