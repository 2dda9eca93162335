// Package message is the envelope in which every part of a node passes a message: its stored form, which
// also travels between sites, the headers that instruct a broker, and reply addresses.
//
// It needs no lock and no store, so a message is parsed before any transaction starts.
package message
