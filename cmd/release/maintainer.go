package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"strings"
)

var contactForm = regexp.MustCompile(`^[^\s<>][^\r\n<>]* <[^\s<>@]+@[^\s<>@]+>$`)

// chooseMaintainer prefers the commit to the environment, so that one commit gives the same bytes anywhere.
func chooseMaintainer(given string) (string, error) {
	contact := cmp.Or(given, committer(), builder())
	if !contactForm.MatchString(contact) {
		return "", fmt.Errorf("%q cannot be the packages' maintainer; give -maintainer 'NAME <ADDRESS>'", contact)
	}
	return contact, nil
}

func committer() string {
	out, _ := exec.Command("git", "log", "-1", "--format=%cn <%ce>").Output() // empty without a history
	return strings.TrimSpace(string(out))
}

// builder is the local account, on which Debian's own tools fall back too.
func builder() string {
	account, err := user.Current()
	host, _ := os.Hostname()
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%s <%s@%s>", cmp.Or(account.Name, account.Username), account.Username, host)
}
