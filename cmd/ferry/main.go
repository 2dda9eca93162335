// Ferry is a message broker for sites joined by unreliable links.
// Run "ferry --help" for its commands.
//
// This package parses flags and prints results, with one file for each command. The work is done by
// the packages under internal, and by node, topology and simulations. The help texts here are also
// the source of docs/reference/commands.md.
package main

import "os"

func main() {
	os.Exit(execute(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
