// Ferry is a message broker for sites joined by unreliable links.
// Run "ferry --help" for its commands.
package main

import "os"

func main() {
	os.Exit(execute(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
