// Package problem is the catalogue of the codes that a status may hold. A code never changes its meaning.
// A test holds the catalogue, the code that raises them and docs/reference/problems.md together.
package problem

// The severities. Critical means that messages do not move, or have been lost.
const (
	Critical = "critical"
	Warning  = "warning"
)

// Kind is what is true of every problem with one code.
type Kind struct {
	Code, Severity string
	Means, Do      string
}

// Private reports whether a code's messages may quote a machine's own settings or files. Other sites are told only what the code means.
func Private(code string) bool {
	switch code {
	case "outside-down", "certificate-unusable", "token-keys-missing", "token-keys-stale", "disk-failing", "store-damaged", "store-incomplete", "keys-exposed":
		return true
	}
	return false
}

// Find returns a code's kind. One from a later release is a warning, with general advice.
func Find(code string) (kind Kind, known bool) {
	for _, kind := range All() {
		if kind.Code == code {
			return kind, true
		}
	}
	return Kind{code, Warning, "This release does not know the code.", "Run `ferry status` at the site that reports it."}, false
}

// All lists the kinds. Causes come before their effects, and a status keeps this order within a severity.
func All() []Kind { return catalogue[:] }

var catalogue = [...]Kind{
	{"disk-failing", Critical, "Writes to the disk fail, so publishers and links wait.", "Check the disk; the node carries on by itself once it works."},
	{"disk-stalled", Critical, "A write to the disk has not returned for 10 s.", "Check the disk and whatever else uses it."},
	{"disk-full", Critical, "The disk's reserve is reached, so publishers and links wait.", "Free some space, or let consumers drain the queues."},
	{"link-stalled", Critical, "A neighbour is connected, and takes nothing of what waits for it.", "Check that site's disk and process with `ferry status --site`."},
	{"site-silent", Critical, "A working path leads to a site, and it does not answer questions.", "Check that site's process and disk, and the relays on the way."},
	{"route-stalled", Critical, "Every link to a site is up, and nothing is acknowledged.", "See to the site that the message names."},
	{"site-cloned", Critical, "Two nodes run as one site.", "Stop one of them."},
	{"site-retired", Critical, "The topology no longer lists this site, which runs alone.", "Apply a topology that lists it, or shut it down."},
	{"site-revoked", Critical, "A site's key is revoked, so nobody links to it.", "Give it a new key with `ferry rekey`, or remove it from the topology."},
	{"topology-unreadable", Critical, "A site cannot read the newest topology version.", "Upgrade Ferry there, or run `ferry rollback`."},
	{"destination-unreachable", Critical, "Messages wait, and no working path leads to their site.", "Restore a link, or retire the site."},
	{"destination-full", Critical, "The next site on the way takes no more of a lane.", "Make room there: its parked messages, a queue or its relay space is full."},
	{"backlog-full", Critical, "A lane is at `max_bytes`, and has blocked or rejected a message.", "Restore the path, or apply a higher limit."},
	{"limit-reached", Critical, "A limit is reached, so clients wait or are refused.", "Raise it with `ferry limits`, or find who uses it up."},
	{"outside-down", Critical, "A shovel cannot reach an outside broker, or is refused by it.", "Check that broker, and the shovel's `uri`; `ferry status` at that site gives the error."},
	{"token-keys-missing", Critical, "No token can log in, because the issuer's keys have never been fetched.", "Restore the way to the issuer."},
	{"store-incomplete", Critical, "Damage to the log may have taken more than is counted.", "Check the queues and bindings that clients made, and replace the disk."},
	{"messages-damaged", Critical, "Messages were lost to a damaged disk.", "Publish them again if you can; `ferry audit` has the counts."},
	{"messages-lost", Critical, "A site's data was wiped or restored, and with it messages that it had acknowledged.", "Publish them again if you can; `ferry audit` has the counts."},
	{"catch-up-incomplete", Critical, "A wiped or restored site took more messages before it caught up than it could keep for the bindings and subscriptions that it had forgotten.", "Publish the earliest of them again if you can."},
	{"parked-dropped", Critical, "Messages with nowhere to go filled their space, so the oldest were dropped.", "Mend the cause, then replay or discard the rest with `ferry parked`."},

	{"link-paused", Warning, "An operator has paused a link.", "Wait for the pause to end, or run `ferry link resume`."},
	{"link-down", Warning, "A declared link is not up.", "Check that the peer runs, and that UDP or TCP reaches its address; redialling never stops."},
	{"site-unreachable", Warning, "No working path leads to a site, and no neighbour of it can say why.", "Restore the links on the way."},
	{"tcp-fallback", Warning, "A link runs over TCP because UDP did not get through.", "Open the UDP port, or give the link `transport = \"tcp\"`."},
	{"tcp-unavailable", Warning, "A site cannot listen on its TCP port, so links to it have only QUIC.", "Free the port, or listen on another."},
	{"link-capped", Warning, "An operator has capped a link.", "Wait for the cap to end, or run `ferry link resume`."},
	{"backlog-skipping", Warning, "`max_age` or `drop-oldest` has removed messages that the destination has not acknowledged.", "Restore the path, or apply a higher limit."},
	{"queue-full", Warning, "Messages from other sites wait behind a full queue.", "Add consumers, or raise the queue's limit."},
	{"limit-near", Warning, "Most of a limit is in use.", "Raise it with `ferry limits`, or find who uses it up."},
	{"queue-type-pending", Warning, "The topology makes a queue a stream, or no longer one, and it is still in use.", "Drain it and stop its consumers, or delete it and declare it again."},
	{"queue-missing", Warning, "A client deleted a queue that the topology declares.", "Declare it again; a restart or an apply does too."},
	{"messages-refused", Warning, "A site has sent what no rule allows, which was parked or ignored.", "Look at it with `ferry parked`, and revoke that site if it may be in other hands."},
	{"messages-parked", Warning, "Messages could not be placed.", "List, replay or discard them with `ferry parked`."},
	{"subscription-clash", Warning, "Two sites gave one name to different topics, and one lost.", "Give its clients another name, and replay or discard what was parked."},
	{"retained-full", Warning, "Retained values from other sites found no room.", "Clear some, or give them an expiry."},
	{"outside-stranded", Warning, "Messages wait for an outside broker whose shovel has left the topology.", "Bring the shovel back, or consume them."},
	{"dead-letters-waiting", Warning, "Dead letters are kept aside until the disk has room to write them.", "Drain the dead-letter queues or any others, or free some space."},
	{"store-damaged", Warning, "Files of the log were found damaged; all that is intact was kept.", "Check the disk, and replace it if this recurs."},
	{"origin-forked", Warning, "An origin was wiped, restored or cloned.", "Check that its folder runs in one place only."},
	{"rekey-unfinished", Warning, "A site has a new key, and its old one still serves.", "Once it runs on the new one, run `ferry rekey --finish`."},
	{"clock-skew", Warning, "A neighbour's wall clock differs from this site's.", "Set both clocks; links and deliveries do not depend on them."},
	{"clock-unset", Warning, "A site's wall clock is plainly wrong, so tokens are refused and downtime does not age messages.", "Set the clock."},
	{"keys-exposed", Warning, "Other users of a machine may read a key file.", "Let only its owner read it, as with `chmod 600`."},
	{"awaiting-apply", Warning, "A new site runs alone until a topology lists it.", "Run `ferry apply` with a topology that lists it."},
	{"topology-superseded", Warning, "A topology version lost to one that lacks its changes.", "Apply a file that holds the changes you want from both."},
	{"certificate-unusable", Warning, "The TLS files have changed and cannot be used, so the old certificate stays.", "Mend them before the next restart."},
	{"certificate-expiring", Warning, "The TLS certificate ends within a week, or has ended.", "Replace its files, which needs no restart."},
	{"token-keys-stale", Warning, "Tokens are checked against older keys, because the issuer's cannot be fetched.", "Restore the way to the issuer."},
}
