package rabbitmq

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
)

const (
	classic = "classic"
	quorum  = "quorum"
	stream  = "stream"

	// matchTimeout stops a pattern that backtracks without end.
	matchTimeout = time.Second
)

var (
	// limitKeys are those of which the lower value holds, when two places give one.
	limitKeys = []string{"message-ttl", "max-length", "max-length-bytes", "expires", "delivery-limit", "consumer-timeout"}

	queuePolicyKeys = append([]string{"dead-letter-exchange", "dead-letter-routing-key", "overflow", "max-age"}, limitKeys...)
	otherPolicyKeys = []string{"alternate-exchange", "federation-upstream", "federation-upstream-set"}

	mirroringKeys = []string{"ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure", "queue-master-locator"}
	streamKeys    = []string{"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"}
	quorumKeys    = []string{"delivery-limit", "dead-letter-strategy", "max-in-memory-length", "max-in-memory-bytes", "target-group-size"}

	// foreignKeys are those that make RabbitMQ ignore a whole policy for a type of queue.
	foreignKeys = map[string][]string{
		classic: slices.Concat(streamKeys, quorumKeys),
		quorum:  slices.Concat(streamKeys, mirroringKeys, []string{"max-priority", "queue-mode"}),
		stream: slices.Concat(quorumKeys, mirroringKeys, []string{
			"expires", "message-ttl", "dead-letter-exchange", "dead-letter-routing-key", "max-length", "max-priority", "overflow", "queue-mode"}),
	}

	queueScopes = map[string]string{classic: "classic_queues", quorum: "quorum_queues", stream: "streams"}
)

// policy is a policy or an operator policy.
type policy struct {
	resource
	pattern    *regexp2.Regexp // RabbitMQ's patterns look ahead, which package regexp cannot
	applyTo    string
	priority   int64
	definition object
	used       bool
}

const (
	policyKind         = "policy"
	operatorPolicyKind = "operator policy"
)

func (im *importer) readUserPolicy(s *site, vhost string, item object) {
	im.readPolicy(s, resource{policyKind, vhost, item.text("name")}, item)
}

func (im *importer) readOperatorPolicy(s *site, vhost string, item object) {
	im.readPolicy(s, resource{operatorPolicyKind, vhost, item.text("name")}, item)
}

func (im *importer) readPolicy(s *site, what resource, item object) {
	p := &policy{resource: what, applyTo: cmp.Or(item.text("apply-to"), item.text("apply_to"), "all")}
	p.definition = im.table(s, what.String(), item, "definition")
	var ok bool
	if p.priority, ok = asInteger(item["priority"]); !ok && item["priority"] != nil {
		im.notes.add(s, `"priority" of `+what.String(), unreadable)
	}
	var err error
	if p.pattern, err = regexp2.Compile(item.text("pattern"), regexp2.RE2); err != nil || item["pattern"] == nil {
		im.notes.add(s, what.String(), "Left out, as its pattern is missing or cannot be read")
		return
	}
	p.pattern.MatchTimeout = matchTimeout
	for _, key := range p.definition.keys() {
		if !slices.Contains(queuePolicyKeys, key) && !slices.Contains(otherPolicyKeys, key) {
			im.noteSetting(s, what.String(), key)
		}
	}
	s.policies = append(s.policies, p)
}

func (p *policy) fits(d *declaration) bool {
	if d.kind == exchangeKind {
		return p.kind == policyKind && (p.applyTo == "all" || p.applyTo == "exchanges")
	}
	return (p.applyTo == "all" || p.applyTo == "queues" || p.applyTo == queueScopes[d.flavour]) &&
		!slices.ContainsFunc(foreignKeys[d.flavour], func(key string) bool { return p.definition[key] != nil })
}

// choose returns the one policy of a kind that holds: of those that match, that of the highest priority.
func (im *importer) choose(s *site, d *declaration, kind string) *policy {
	var matching []*policy
	for _, p := range s.policies {
		if p.kind != kind || p.vhost != d.vhost || p.pattern == nil || !p.fits(d) {
			continue
		}
		if matches, err := p.pattern.MatchString(d.name); err != nil {
			im.notes.add(s, p.String(), "Its pattern takes too long to match, so the policy may be missing from some entries")
			p.pattern = nil
		} else if matches {
			matching = append(matching, p)
		}
	}
	if len(matching) == 0 {
		return nil
	}
	slices.SortStableFunc(matching, func(a, b *policy) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.name, b.name))
	})
	best := matching[0]
	for _, rival := range matching[1:] {
		if rival.priority == best.priority && rival.name != best.name {
			im.notes.add(s, fmt.Sprintf("%s, over %q, for %s", best, rival.name, d.resource),
				"Policies of equal priority match, and RabbitMQ may use either; the first by name is used")
		}
	}
	best.used = true
	return best
}

// applyPolicies works out the definition that policies give a declaration.
func (im *importer) applyPolicies(s *site, d *declaration) {
	d.policy = object{}
	if p := im.choose(s, d, policyKind); p != nil {
		maps.Copy(d.policy, p.definition)
		d.policies = append(d.policies, p)
	}
	if p := im.choose(s, d, operatorPolicyKind); p != nil {
		for key, value := range p.definition {
			if slices.Contains(limitKeys, key) {
				value = lower(value, d.policy[key])
			}
			d.policy[key] = value
		}
		d.policies = append(d.policies, p)
	}
}

// lower returns the stricter of two limits. A negative one is no limit.
func lower(first, second any) any {
	a, _ := asInteger(first)
	if b, ok := asInteger(second); first == nil || ok && b >= 0 && (b < a || a < 0) {
		return second
	}
	return first
}

// effective resolves a queue's argument against its policies, under the policy's name for it.
func (d *declaration) effective(key string) any {
	argument, policy := d.arguments["x-"+key], d.policy[key]
	switch {
	case argument == nil:
		return policy
	case policy == nil:
		return argument
	case d.flavour == stream, d.flavour == quorum && key == "overflow":
		return policy
	case slices.Contains(limitKeys, key):
		return lower(argument, policy)
	}
	return argument
}

func (im *importer) notePolicies(s *site) {
	for _, p := range s.policies {
		translated := slices.ContainsFunc(slices.Concat(queuePolicyKeys, otherPolicyKeys), func(key string) bool { return p.definition[key] != nil })
		if !p.used {
			im.notes.add(s, p.String(), "Left out, as it holds for no exchange or queue in the export, and Ferry has no policies")
		} else if translated {
			im.notes.add(s, p.String(), "Written into the entries that it matches; Ferry has no policies, so it will not reach what clients declare later")
		}
	}
}

// noteSetting lists a setting that has no translation. Its value is not shown, as it could be a secret.
func (im *importer) noteSetting(s *site, subject, key string) {
	reason := noEquivalent
	switch name := strings.TrimPrefix(key, "x-"); {
	case strings.HasPrefix(name, "ha-"), strings.HasSuffix(name, "-group-size"), name == "initial-cluster-size":
		reason = "Left out, as Ferry replicates whole sites; give this one replicas"
	case strings.HasSuffix(name, "prefetch-count"), strings.HasPrefix(name, "max-in-memory-"), strings.HasPrefix(name, "stream-"), strings.HasSuffix(name, "-locator"),
		slices.Contains([]string{"queue-mode", "queue-version", "reconnect-delay", "ack-mode", "channel-use-mode", "resource-cleanup-mode", "dead-letter-strategy"}, name):
		return // it tunes something that Ferry manages by itself, so nothing is lost
	}
	im.notes.add(s, fmt.Sprintf("%q of %s", key, subject), reason)
}
