//go:build !unix

package upstream

import "os/exec"

// Without process groups, only the command itself is stopped.

func isolate(*exec.Cmd) {}

func watch(*exec.Cmd) (sweep func()) { return func() {} }
