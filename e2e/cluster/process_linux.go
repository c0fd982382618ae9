package cluster

import "syscall"

// childAttributes keep Ctrl-C from a child, and end it if its parent is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
