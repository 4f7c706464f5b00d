package account

import "errors"

// Became reports whether this process was root, which it never was here.
func Became() bool { return false }

// Become refuses, since no cage here has a use for root.
func Become(Account) error { return errors.New("belay does not run under sudo on macOS") }

// AsRoot does work with the rights that this process has.
func AsRoot(work func() error) error { return work() }
