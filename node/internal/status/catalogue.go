package status

// The severities. Critical means that messages do not move, or have been lost.
const (
	Critical = "critical"
	Warning  = "warning"
)

// Kind is what is true of every problem with one code.
type Kind struct {
	Code      Code
	Severity  string
	Means, Do string
}

// Find returns a code's kind. One from a later release is a warning, with general advice.
func Find(code Code) (kind Kind, known bool) {
	if at := rank(code); at < len(catalogue) {
		return catalogue[at], true
	}
	return Kind{code, Warning, "This release does not know the code.", "Run `ferry status` at the site that reports it."}, false
}

// rank is a code's place in the catalogue. One from a later release comes last.
func rank(code Code) (at int) {
	for at < len(catalogue) && catalogue[at].Code != code {
		at++
	}
	return at
}

// All lists the kinds. Causes come before their effects, and a status keeps this order within a severity.
func All() []Kind { return catalogue[:] }

// A test checks that this table, the code that raises problems and docs/reference/problems.md agree.
var catalogue = [...]Kind{
	{NoQuorum, Critical, "A replica has no leader that a majority follows, so it confirms nothing.", "Start or reconnect the other replicas; if most are lost for good, run `ferry recover`."},
	{DiskFailing, Critical, "Writes to the disk fail, so publishers and links wait.", "Check the disk; the node carries on by itself once it works."},
	{DiskStalled, Critical, "A write to the disk has not returned for 10 s.", "Check the disk and whatever else uses it."},
	{DiskFull, Critical, "The disk's reserve is reached, so publishers and links wait.", "Free some space, or let consumers drain the queues."},
	{LinkStalled, Critical, "A neighbour is connected, and takes nothing of what waits for it.", "Check that site's disk and process with `ferry status --site`."},
	{SiteSilent, Critical, "A working path leads to a site, and it does not answer questions.", "Check that site's process and disk, and the relays on the way."},
	{SignatureMissing, Critical, "Relayed messages or receipts lack a valid signature, so the messages wait at their origin.", "Upgrade every site on that path. If all are upgraded, revoke the relay."},
	{RouteStalled, Critical, "Every link to a site is up, and nothing is acknowledged.", "See to the site that the message names."},
	{SiteCloned, Critical, "Two nodes run as one site.", "Stop one of them."},
	{SiteRetired, Critical, "The topology no longer lists this site, which runs alone and refuses messages for other sites.", "Apply a topology that lists it, or shut it down."},
	{JoinConflict, Critical, "Two machines have joined as one site.", "Choose one with `ferry revoke --keep`."},
	{PasswordsSealed, Critical, "A site cannot open its users' password hashes.", "Run `ferry apply` again."},
	{SiteRevoked, Critical, "A site's key is revoked, so nobody links to it.", "Give it a new key with `ferry invite`, or remove it from the topology."},
	{TopologyUnreadable, Critical, "A site cannot read the newest topology version.", "Upgrade Ferry there, or run `ferry rollback`."},
	{DestinationUnreachable, Critical, "Messages wait, and no working path leads to their site.", "Restore a link, or retire the site."},
	{DestinationFull, Critical, "The next site on the way takes no more of a lane.", "Make room there: its parked messages, a queue or its relay space is full."},
	{BacklogFull, Critical, "A lane is at `max_bytes`, and has blocked or rejected a message.", "Restore the path, or apply a higher limit."},
	{LimitReached, Critical, "A limit is reached, so clients wait or are refused.", "Raise it with `ferry limits`, or find who uses it up."},
	{OutsideDown, Critical, "A shovel cannot reach an outside broker or a webhook, or is refused by it.", "Check that server, and the shovel's `uri`; `ferry status` at that site gives the error."},
	{TransformPaused, Critical, "A shovel has stopped, because its jq program killed the node or does not end.", "Apply a topology that changes the program; its messages wait."},
	{TokenKeysMissing, Critical, "No token can log in, because the issuer's keys have never been fetched.", "Restore the way to the issuer."},
	{StoreIncomplete, Critical, "Damage to the log may have taken more than is counted.", "Check the queues and bindings that clients made, and replace the disk."},
	{MessagesDamaged, Critical, "Messages were lost to a damaged disk.", "Publish them again if you can; `ferry audit` has the counts."},
	{MessagesLost, Critical, "A site's data was wiped or restored, and with it messages that it had acknowledged.", "Publish them again if you can; `ferry audit` has the counts."},
	{CatchUpIncomplete, Critical, "A wiped or restored site could not keep all that arrived while it was catching up.", "Publish the earliest of them again if you can."},
	{ParkedDropped, Critical, "Messages with nowhere to go filled their space, so the oldest were dropped.", "Mend the cause, then replay or discard the rest with `ferry parked`."},

	{ReplicaUnreachable, Warning, "A replica does not answer, so the site can lose fewer machines.", "Start it, open its TCP port, or replace it."},
	{ReplicaFailing, Warning, "A replica answers, and cannot store what it is sent.", "Check its disk."},
	{ReplicaBehind, Warning, "A replica is catching up.", "Wait; if its lag grows, check its disk and network."},
	{ReplicaRemoved, Warning, "The topology no longer lists this replica.", "Shut it down once it has left the leader's status."},
	{LinkPaused, Warning, "An operator has paused a link.", "Wait for the pause to end, or run `ferry link resume`."},
	{LinkDown, Warning, "A declared link is not up.", "Check that the peer runs, and that UDP or TCP reaches its address; redialling never stops."},
	{SiteUnreachable, Warning, "No working path leads to a site, and no neighbour of it can say why.", "Restore the links on the way."},
	{TCPFallback, Warning, "A link runs over TCP because UDP did not get through.", "Open the UDP port, or give the link `transport = \"tcp\"`."},
	{TCPUnavailable, Warning, "A site cannot listen on its TCP port, so links to it have only QUIC.", "Free the port, or listen on another."},
	{LinkCapped, Warning, "An operator has capped a link.", "Wait for the cap to end, or run `ferry link resume`."},
	{BacklogSkipping, Warning, "`max_age` or `drop-oldest` has removed messages that the destination has not acknowledged.", "Restore the path, or apply a higher limit."},
	{QueueFull, Warning, "Messages from other sites wait behind a full queue.", "Add consumers, or raise the queue's limit."},
	{LimitNear, Warning, "Most of a limit is in use.", "Raise it with `ferry limits`, or find who uses it up."},
	{QueueTypePending, Warning, "The topology makes a queue a stream, or no longer one, and it is still in use.", "Drain it and stop its consumers, or delete it and declare it again."},
	{QueueMissing, Warning, "A client deleted a queue that the topology declares.", "Declare it again; a restart or an apply does too."},
	{MessagesRefused, Warning, "A site has sent what no rule allows, which was parked or ignored.", "Look at it with `ferry parked`, and revoke that site if it may be in other hands."},
	{MessagesParked, Warning, "Messages could not be placed.", "List, replay or discard them with `ferry parked`."},
	{RetainedFull, Warning, "Retained values from other sites found no room.", "Clear some, or give them an expiry."},
	{OutsideStranded, Warning, "Messages wait for an outside broker whose shovel has left the topology.", "Bring the shovel back, or consume them."},
	{DeadLettersWaiting, Warning, "Dead letters are kept aside until the disk has room to write them.", "Drain the dead-letter queues or any others, or free some space."},
	{StoreDamaged, Warning, "Files of the log were found damaged; all that is intact was kept.", "Check the disk, and replace it if this recurs."},
	{OriginForked, Warning, "An origin was wiped, restored or cloned.", "Check that its folder runs in one place only."},
	{RekeyUnfinished, Warning, "A site has a new key, and its old one still serves.", "Once it runs on the new one, run `ferry rekey --finish`."},
	{ClockSkew, Warning, "A neighbour's wall clock differs from this site's.", "Set both clocks; links and deliveries do not depend on them."},
	{ClockUnset, Warning, "A site's wall clock is plainly wrong, so tokens are refused and downtime does not age messages.", "Set the clock."},
	{KeysExposed, Warning, "Other users of a machine may read a key file.", "Let only its owner read it, as with `chmod 600`."},
	{AwaitingApply, Warning, "A new site runs alone until a topology lists it.", "Run `ferry apply` with a topology that lists it."},
	{TopologySuperseded, Warning, "A topology version lost to one that lacks its changes.", "Apply a file that holds the changes you want from both."},
	{CertificateUnusable, Warning, "The TLS files have changed and cannot be used, so the old certificate stays.", "Mend them before the next restart."},
	{CertificateExpiring, Warning, "The TLS certificate ends within a week, or has ended.", "Replace its files, which needs no restart."},
	{TokenKeysStale, Warning, "Tokens are checked against older keys, because the issuer's cannot be fetched.", "Restore the way to the issuer."},
}
