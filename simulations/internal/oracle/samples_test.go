package oracle

import (
	"fmt"
	"testing"

	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/match"
)

// The broker's own evaluator is the judge here, so this also holds the two to one meaning.
func TestEachSelectorGetsTrafficThatPassesAndTrafficThatDoesNot(t *testing.T) {
	for _, where := range []string{
		"paid", "NOT paid", "coupon IS NULL", "coupon IS NOT NULL", "price * count > 1e3", "1000 < amount", "a > b + 5", "n < -3",
		"ratio > 0.25 AND ratio < 0.3", "n NOT BETWEEN 1 AND 9", "sku LIKE 'A!_%' ESCAPE '!'", "region NOT IN ('eu', 'us')", `"x-retries" < 3`,
		"a = 1 AND b = 'two' AND c > 3 AND d IN ('x', 'y') AND e = FALSE AND f LIKE 'p_' AND g <> 7 AND (h = 8 OR i = 9)",
		"convert_string_expressions:n > 5 AND paid",
	} {
		parsed, problems := topology.Parse("test", fmt.Appendf([]byte(base), `queue = [{ name = "q", at = "b", bind = [{ exchange = "z" }] }]
			federation = [{ exchange = "z", from = "a", to = "b", where = %q }]`, where))
		if parsed == nil {
			t.Fatal(problems)
		}
		o, err := New(parsed)
		selector, selectorErr := match.ParseSelector(where)
		if err != nil || selectorErr != nil {
			t.Fatal(err, selectorErr)
		}
		seen := map[bool]bool{}
		for _, sample := range o.Samples() {
			if sample.Site == "a" {
				seen[selector.Matches(fields(sample.Fields))] = true
			}
		}
		if len(seen) != 2 {
			t.Errorf("%s: got only %v", where, seen)
		}
	}
}
