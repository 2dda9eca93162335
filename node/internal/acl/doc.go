// Package acl decides what a user may do in a vhost. Package auth says who the user is and gives the Permit; the broker
// asks the Rights that are made from it before each thing that a client does.
//
// It owns the record of who has made each binding, so that a permission which is withdrawn also closes what that binding feeds.
// That belongs to the store's lock.
package acl
