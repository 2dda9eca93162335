package topology

import (
	"encoding/xml"
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology/internal/drawing"
)

func draw(t *testing.T, topology *Topology, format string) string {
	t.Helper()
	data, err := topology.Graph(format)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func checkSVG(t *testing.T, topology *Topology) {
	t.Helper()
	if err := xml.Unmarshal([]byte(draw(t, topology, "svg")), new(struct{})); err != nil {
		t.Error(err)
	}
}

func TestGraphsNameEverySite(t *testing.T) {
	eachFile(t, "../configs/*.toml", func(t *testing.T, text string) {
		topology := mustParse(t, text)
		checkSVG(t, topology)
		for _, format := range []string{"svg", "dot", "mermaid"} {
			graph := draw(t, topology, format)
			for _, site := range topology.Sites() {
				if !strings.Contains(graph, site.Name) || strings.Contains(graph, "NaN") {
					t.Errorf("%s lacks %s, or has a bad number", format, site.Name)
				}
			}
		}
	})
}

func TestGraphsEscapeNames(t *testing.T) {
	const name = `"<script>&\"]|%%\\\uffff"`
	topology := mustParse(t, strings.Replace(trio, `"test"`, name, 1)+fmt.Sprintf("\nqueue = [{ name = %[1]s }]\nfederation = [{ name = %[1]s, queue = %[1]s, across = '*' }]", name))
	checkSVG(t, topology)
	for format, want := range map[string]string{
		"svg": "&lt;script&gt;&amp;&#34;]|%%\\\ufffd", "dot": "<script>&amp;\\\"]|%%\\\\\ufffd", "mermaid": "#60;script#62;#38;#34;#93;#124;#37;#37;#92;\ufffd",
	} {
		if graph := draw(t, topology, format); strings.Count(graph, want) != strings.Count(graph, "script") || !strings.Contains(graph, want) {
			t.Errorf("%s:\n%s", format, graph)
		}
	}
	_, err := topology.Graph("png")
	equal(t, fmt.Sprint(err), `there is no graph format "png"; use one of "dot", "mermaid", "svg"`)
}

func TestSitesThatPlayTheSamePartShareABox(t *testing.T) {
	text := "network = 'n'\nsite.'hub{0..2}'.address = '{site}:1'\n[[link]]\nbetween = ['hub*', 'hub*']\n"
	for i := range 297 {
		text += fmt.Sprintf("[site.s%03d]\n[[link]]\nbetween = ['s%03[1]d', 'hub%d']\n", i, i/99)
	}
	hubs := mustParse(t, text).linkPanel()
	equal(t, []int{len(hubs.Boxes), len(hubs.Edges), len(hubs.Boxes[3].Sites)}, []int{6, 6, 99})
	equal(t, mustParse(t, fullMesh(300)).linkPanel().Edges, []drawing.Edge{{BothWays: true}})
}
