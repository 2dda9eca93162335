package report

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"io"
	"slices"
	"strings"
)

//go:embed *.html
var templates embed.FS

// shownRows is how much of a table is shown before the reader opens the rest.
const shownRows = 8

type page struct {
	*Result
	Picture  template.HTML
	Groups   []tileGroup
	Ticks    []tick
	Timeline []bar
	Charts   []chart
	Tables   []table
}

// tileGroup holds figures that count the same kind of thing.
type tileGroup struct {
	Title, Note string
	Tiles       []tile
}

type tile struct {
	Name, Value, Note string
	Bad               bool
}

type table struct {
	Title, Note, Empty string
	Headings           []string
	Rows, More         []row
}

type row struct {
	Name    string
	Cells   []string
	Percent float64 // the length of the bar under the name
}

// WriteHTML writes a page that needs no other file and runs no script.
func (r *Result) WriteHTML(w io.Writer) error {
	return render(w, "page.html", page{
		Result: r, Picture: picture(r.Graph), Groups: r.tiles(), Ticks: r.timeTicks(), Timeline: r.timeline(),
		Charts: []chart{r.backlogChart(), r.latencyChart()},
		Tables: []table{r.siteTable().folded(), r.linkTable().folded(), r.limitTable().folded(), r.queueTable().folded()},
	})
}

func render(w io.Writer, name string, content any) error {
	parsed, err := template.New(name).Funcs(template.FuncMap{"seconds": Seconds}).ParseFS(templates, name, "parts.html")
	if err != nil {
		return err
	}
	return parsed.Execute(w, content)
}

// picture trusts the SVG, because the topology package has escaped the names in it.
func picture(graph []byte) template.HTML {
	return template.HTML(graph[max(0, bytes.Index(graph, []byte("<svg"))):])
}

// folded returns the table with its later rows put away until the reader opens them.
func (t table) folded() table {
	shown := min(len(t.Rows), shownRows)
	t.Rows, t.More = t.Rows[:shown], t.Rows[shown:]
	return t
}

func (r *Result) tiles() []tileGroup {
	count := func(name string, value int64, note string) tile {
		return tile{Name: name, Value: spellCount(value), Note: strings.Trim(note, " ,()")}
	}
	publishes := tileGroup{"Publishes", "Each message counts once. A skipped one fell due while its publisher was blocked or its site was down, and was never sent.", []tile{
		count("confirmed", r.Confirmed, others(figure{"nacked", r.Nacked}, figure{"unconfirmed", r.Unconfirmed})),
		count("skipped", r.Skipped, others(figure{"times blocked", r.Blocked})),
	}}
	copies := tileGroup{"Copies", "A confirmed message counts once for each queue that it belongs in. Held ones were still stored at the end; a rule allowed each drop.", []tile{
		count("delivered", r.Delivered, others(figure{"redelivered", r.Redelivered})),
		count("held", r.Held, others(figure{"parked", r.Parked})),
		count("dropped", r.Dropped, r.dropRules()),
	}}
	if r.Wiped > 0 {
		copies.Tiles = append(copies.Tiles, count("wiped", r.Wiped, "with a disk"))
	}
	promises := tileGroup{Title: "Promises", Note: "These count copies too, and must be zero."}
	for _, promise := range []figure{{"lost", r.Lost}, {"duplicated", r.Duplicated}, {"reordered", r.Reordered}} {
		promises.Tiles = append(promises.Tiles, tile{Name: promise.Name, Value: spellCount(promise.Count), Bad: promise.Count > 0})
	}
	return []tileGroup{publishes, copies, promises}
}

func percent(part, whole int64) float64 { return float64(min(1000, 1000*part/max(1, whole))) / 10 }

func (r *Result) siteTable() table {
	t := table{Title: "Peak disk use", Headings: []string{"Site", "Disk", "Messages waiting", "Growth a day"}}
	t.Note = "Growth is an estimate: the rate at which the disk filled while its backlog rose, carried forward."
	sites := slices.Clone(r.Sites)
	slices.SortStableFunc(sites, func(a, b Site) int { return cmp.Compare(b.PeakDiskBytes, a.PeakDiskBytes) })
	for _, site := range sites {
		daily := "–"
		if site.GrowthBytesPerSecond > 0 {
			daily = "+" + spellBytes(int64(site.GrowthBytesPerSecond*day))
		}
		cells := []string{spellBytes(site.PeakDiskBytes), spellCount(site.PeakBacklogMessages), daily}
		t.Rows = append(t.Rows, row{site.Name, cells, percent(site.PeakDiskBytes, sites[0].PeakDiskBytes)})
	}
	return t
}

func (r *Result) linkTable() table {
	t := table{Title: "Bytes per link", Empty: "No site sent anything.", Headings: []string{"Link", "There", "Back", "Packets dropped", "Times down"}}
	t.Note = "Dropped packets are those that the network did not carry, attempts to reconnect among them. What they held is sent again, so they are not lost messages."
	total := func(link Link) int64 { return link.BytesAToB + link.BytesBToA }
	links := slices.Clone(r.Links)
	slices.SortStableFunc(links, func(a, b Link) int { return cmp.Compare(total(b), total(a)) })
	for _, link := range links {
		cells := []string{spellBytes(link.BytesAToB), spellBytes(link.BytesBToA), spellCount(link.DroppedPackets), spellCount(link.Drops)}
		t.Rows = append(t.Rows, row{link.A + " – " + link.B, cells, percent(total(link), total(links[0]))})
	}
	return t
}

func (r *Result) limitTable() table {
	t := table{Title: "Limits", Empty: "Nothing with a size limit grew.", Headings: []string{"Backlog or disk", "Peak", "Limit", "Full after"}}
	t.Note = "The time is an estimate: how long an outage would take to reach the limit, at the growth seen."
	for _, limit := range r.Limits {
		cells := []string{spellBytes(limit.PeakBytes), spellBytes(limit.LimitBytes), Seconds(limit.FillSeconds)}
		t.Rows = append(t.Rows, row{limit.Site + ": " + limit.Name, cells, percent(limit.PeakBytes, limit.LimitBytes)})
	}
	return t
}

func (r *Result) queueTable() table {
	t := table{Title: "Latency per queue", Empty: "No consumer got a message.", Headings: []string{"Queue", "Delivered", "Median", "99%", "Slowest"}}
	t.Note = "From publish to delivery, with any wait behind a fault."
	for _, queue := range r.Queues {
		cells := []string{spellCount(int64(queue.Delivered)), Seconds(queue.MedianSeconds), Seconds(queue.P99Seconds), Seconds(queue.MaxSeconds)}
		t.Rows = append(t.Rows, row{queue.Name + " at " + queue.Site, cells, percent(int64(queue.MaxSeconds*1000), int64(r.Queues[0].MaxSeconds*1000))})
	}
	return t
}
