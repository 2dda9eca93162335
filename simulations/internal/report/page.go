package report

import (
	"bytes"
	"cmp"
	_ "embed"
	"html/template"
	"io"
	"slices"
	"strings"
)

//go:embed page.html
var pageTemplate string

// shownRows is how much of a table is shown before the reader opens the rest.
const shownRows = 8

type page struct {
	*Result
	Picture        template.HTML
	Tiles          []tile
	Ticks          []tick
	Timeline       []bar
	TimelineHeight float64
	Charts         []chart
	Tables         []table
}

type tile struct {
	Name, Value, Note string
	Bad               bool
}

type table struct {
	Title, Empty string
	Headings     []string
	Rows, More   []row
}

type row struct {
	Name    string
	Cells   []string
	Percent float64 // the length of the bar under the name
}

// WriteHTML writes a page that needs no other file and runs no script.
func (r *Result) WriteHTML(w io.Writer) error {
	parsed, err := template.New("page").Funcs(template.FuncMap{"seconds": Seconds}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	p := page{
		Result: r, Tiles: r.tiles(), Ticks: r.timeTicks(), Timeline: r.timeline(),
		Charts: []chart{r.backlogChart(), r.latencyChart()},
		Tables: []table{r.siteTable(), r.linkTable(), r.limitTable(), r.queueTable()},
	}
	p.TimelineHeight = float64(len(p.Timeline)) * timelineRowHeight
	// The topology package has escaped the names in its picture.
	p.Picture = template.HTML(r.Graph[max(0, bytes.Index(r.Graph, []byte("<svg"))):])
	for i := range p.Tables {
		t := &p.Tables[i]
		shown := min(len(t.Rows), shownRows)
		t.Rows, t.More = t.Rows[:shown], t.Rows[shown:]
	}
	return parsed.Execute(w, p)
}

func (r *Result) tiles() []tile {
	count := func(name string, value int64, note string) tile {
		return tile{Name: name, Value: spellCount(value), Note: strings.Trim(note, " ,()")}
	}
	tiles := []tile{
		count("confirmed", r.Confirmed, others(figure{"nacked", r.Nacked}, figure{"unconfirmed", r.Unconfirmed}, figure{"blocked", r.Blocked})),
		count("delivered", r.Delivered, others(figure{"redelivered", r.Redelivered})),
		count("held", r.Held, others(figure{"parked", r.Parked})),
		count("dropped", r.Dropped, r.dropRules()),
	}
	if r.Wiped > 0 {
		tiles = append(tiles, count("wiped", r.Wiped, ""))
	}
	for _, promise := range []figure{{"lost", r.Lost}, {"duplicated", r.Duplicated}, {"reordered", r.Reordered}} {
		tiles = append(tiles, tile{Name: promise.Name, Value: spellCount(promise.Count), Bad: promise.Count > 0})
	}
	drain := tile{Name: "to drain", Value: "–"}
	if r.DrainSeconds != nil {
		drain.Value = Seconds(*r.DrainSeconds)
	}
	return append(tiles, drain)
}

func percent(part, whole int64) float64 { return float64(min(1000, 1000*part/max(1, whole))) / 10 }

func (r *Result) siteTable() table {
	t := table{Title: "Peak disk use", Headings: []string{"Site", "Disk", "Backlog", "Growth a day"}}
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
	t := table{Title: "Bytes per link", Empty: "No site sent anything.", Headings: []string{"Link", "There", "Back", "Drops"}}
	total := func(link Link) int64 { return link.BytesAToB + link.BytesBToA }
	links := slices.Clone(r.Links)
	slices.SortStableFunc(links, func(a, b Link) int { return cmp.Compare(total(b), total(a)) })
	for _, link := range links {
		cells := []string{spellBytes(link.BytesAToB), spellBytes(link.BytesBToA), spellCount(link.Drops)}
		t.Rows = append(t.Rows, row{link.A + " – " + link.B, cells, percent(total(link), total(links[0]))})
	}
	return t
}

func (r *Result) limitTable() table {
	t := table{Title: "Limits", Empty: "Nothing with a size limit grew.", Headings: []string{"Backlog or disk", "Peak", "Limit", "Full after"}}
	for _, limit := range r.Limits {
		cells := []string{spellBytes(limit.PeakBytes), spellBytes(limit.LimitBytes), Seconds(limit.FillSeconds)}
		t.Rows = append(t.Rows, row{limit.Site + ": " + limit.Name, cells, percent(limit.PeakBytes, limit.LimitBytes)})
	}
	return t
}

func (r *Result) queueTable() table {
	t := table{Title: "Latency per queue", Empty: "No consumer got a message.", Headings: []string{"Queue", "Delivered", "Median", "99%", "Slowest"}}
	for _, queue := range r.Queues {
		cells := []string{spellCount(int64(queue.Delivered)), Seconds(queue.MedianSeconds), Seconds(queue.P99Seconds), Seconds(queue.MaxSeconds)}
		t.Rows = append(t.Rows, row{queue.Name + " at " + queue.Site, cells, percent(int64(queue.MaxSeconds*1000), int64(r.Queues[0].MaxSeconds*1000))})
	}
	return t
}
