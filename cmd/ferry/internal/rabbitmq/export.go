package rabbitmq

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

const defaultVhost = "/"

// sections are the lists of an export, with the field that each item must have.
var sections = []struct {
	key, required string
	read          func(im *importer, s *site, vhost string, item object)
}{
	{"vhosts", "name", (*importer).readVhost},
	{"global_parameters", "name", (*importer).readGlobalParameter},
	{"users", "name", (*importer).readUser},
	{"permissions", "user", (*importer).readPermission},
	{"topic_permissions", "user", (*importer).readTopicPermission},
	{"exchanges", "name", (*importer).readExchange},
	{"queues", "name", (*importer).readQueue},
	{"bindings", "destination", (*importer).readBinding},
	{"policies", "name", (*importer).readUserPolicy},
	{"operator_policies", "name", (*importer).readOperatorPolicy},
	{"parameters", "name", (*importer).readParameter},
}

// descriptiveKeys say where an export came from, and define nothing.
var descriptiveKeys = []string{
	"rabbit_version", "rabbitmq_version", "product_name", "product_version", "rabbitmq_definition_format",
	"original_cluster_name", "original_vhost_name", "explanation", "description", "metadata",
}

func (im *importer) load(s *site, export Export) error {
	decoded, err := decode(export.Data)
	if err != nil {
		return err
	}
	root, _ := decoded.(map[string]any)
	file := object(root)
	recognised := file["rabbit_version"] != nil || file["rabbitmq_version"] != nil
	for _, section := range sections {
		recognised = recognised || file[section.key] != nil
	}
	if !recognised {
		return errors.New(`this is JSON, but not a definitions export, which has lists such as "queues" and "exchanges"; ` + exportAgain)
	}
	s.version = cmp.Or(s.version, file.text("rabbitmq_version"), file.text("rabbit_version"))
	s.isFerry = file.text("product_name") == "Ferry"
	s.cluster = cmp.Or(s.cluster, file.text("original_cluster_name"))
	named := cmp.Or(export.Vhost, file.text("original_vhost_name"))
	if named != "" {
		im.readVhost(s, "", object{"name": named, "metadata": file["metadata"], "limits": file.take("limits")})
	}
	for _, section := range sections {
		for i, raw := range asList(file.take(section.key)) {
			item, _ := asObject(raw)
			if item.text(section.required) == "" {
				im.notes.add(s, fmt.Sprintf("item %d of %q in %q", i+1, section.key, export.File), fmt.Sprintf("Left out, as it has no %q", section.required))
				continue
			}
			if item.text("vhost") == "" && named == "" && !slices.Contains([]string{"vhosts", "global_parameters", "users"}, section.key) {
				im.notes.add(s, fmt.Sprintf("file %q", export.File), `Its definitions name no vhost, so they are put in "/"; for another, give --vhost FILE=VHOST`)
			}
			section.read(im, s, cmp.Or(item.text("vhost"), named, defaultVhost), item)
		}
	}
	for _, key := range file.keys() {
		if !slices.Contains(descriptiveKeys, key) && !isEmpty(file[key]) {
			im.notes.add(s, fmt.Sprintf("%q in %q", key, export.File), noEquivalent)
		}
	}
	return nil
}

// table reads a field that holds arguments or settings.
func (im *importer) table(s *site, subject string, item object, key string) object {
	table, ok := asObject(item[key])
	if !ok {
		im.notes.add(s, fmt.Sprintf("%q of %s", key, subject), unreadable)
	}
	return table
}

func (im *importer) readVhost(s *site, _ string, item object) {
	metadata, _ := asObject(item["metadata"])
	name := item.text("name")
	s.queueTypes[name] = cmp.Or(item.text("default_queue_type"), metadata.text("default_queue_type"), s.queueTypes[name])
	if !isEmpty(item["limits"]) {
		im.notes.add(s, fmt.Sprintf("the limits of vhost %q", name), "Left out, to be set again in a [[limit]] entry")
	}
}

func (im *importer) readGlobalParameter(s *site, _ string, item object) {
	switch name := item.text("name"); {
	case name == "cluster_name":
		s.cluster = item.text("value")
	case name != "internal_cluster_id" && name != "imported_definition_hash_value" && !isEmpty(item["value"]):
		im.notes.add(s, fmt.Sprintf("global parameter %q", name), noEquivalent)
	}
}

func (im *importer) readExchange(s *site, vhost string, item object) {
	im.readDeclaration(s, resource{exchangeKind, vhost, item.text("name")}, item)
}

func (im *importer) readQueue(s *site, vhost string, item object) {
	im.readDeclaration(s, resource{queueKind, vhost, item.text("name")}, item)
}

func (im *importer) readDeclaration(s *site, what resource, item object) {
	if what.standard() {
		return
	}
	flag := func(key string, byDefault bool) bool {
		value, ok := asFlag(item[key])
		if !ok && item[key] != nil {
			im.notes.add(s, fmt.Sprintf("%q of %s", key, what), unreadable)
		}
		return value || !ok && byDefault
	}
	d := &declaration{resource: what, flavour: item.text("type"), arguments: im.table(s, what.String(), item, "arguments"), internal: flag("internal", false)}
	d.transient, d.autoDelete, d.exclusive = !flag("durable", true), flag("auto_delete", false), flag("exclusive", false)
	maps.Copy(d.arguments, im.table(s, what.String(), item, "ferry_arguments"))
	if what.kind == queueKind {
		d.flavour = s.queueType(what.vhost, d.arguments.take("x-queue-type"), item["type"])
	}
	if earlier := s.declared[what]; earlier == nil {
		s.declared[what] = d
	} else if !reflect.DeepEqual(earlier, d) {
		im.notes.add(s, what.String(), definedTwice)
	}
}

func (im *importer) readBinding(s *site, vhost string, item object) {
	target := resource{queueKind, vhost, item.text("destination")}
	if kind := item.text("destination_type"); strings.EqualFold(kind, exchangeKind) || kind == "e" {
		target.kind = exchangeKind
	}
	b := binding{source: resource{exchangeKind, vhost, item.text("source")}, target: target, key: item.text("routing_key"), where: item.text("where")}
	b.arguments = im.table(s, b.String(), item, "arguments")
	// Every queue is bound to the default exchange by its own name.
	if b.source.name != "" || b.key != target.name {
		s.bindings[target] = append(s.bindings[target], b)
	}
}

func (im *importer) readParameter(s *site, vhost string, item object) {
	p := parameter{resource{item.text("component"), vhost, item.text("name")}, item["value"]}
	switch p.kind {
	case "operator_policy":
		value := im.table(s, p.String(), item, "value")
		value["name"] = p.name
		im.readOperatorPolicy(s, vhost, value)
	case shovelKind, upstreamKind, upstreamSetKind:
		if earlier := s.parameter(p.resource); earlier == nil {
			s.parameters = append(s.parameters, p)
		} else if !reflect.DeepEqual(earlier.value, p.value) {
			im.notes.add(s, p.String(), definedTwice)
		}
	case "vhost-limits":
		im.readVhost(s, "", object{"name": vhost, "limits": p.value})
	default:
		p.kind = strconv.Quote(p.kind) + " parameter"
		im.notes.add(s, p.String(), noEquivalent)
	}
}
