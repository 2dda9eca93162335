//go:build !linux

package tunlink

import "errors"

var errNotLinux = errors.New("network namespaces need Linux")

func newNamespace(_, _, _ string) (*Namespace, error) { return nil, errNotLinux }

func (n *Namespace) enter(func() error) error { return errNotLinux }
