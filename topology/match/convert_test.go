package match

import "testing"

type textFields map[string]any

func (f textFields) Field(name string) any { return f[name] }

func TestTextIsConvertedWhereTheSelectorAsks(t *testing.T) {
	fields := textFields{"price": "15", "rate": "0.5", "code": "007", "paid": "True", "word": "Infinity", "count": int64(3)}
	for condition, want := range map[string]bool{
		"price > 10 AND code = '007'": true, "code = 7": true, "code = '7'": false, "10 < price": true, "price * rate = 7.5": true,
		"price BETWEEN 10 AND 20": true, "price > count": true, "paid": true, "NOT paid": false, "paid = TRUE": true,
		"word > 1": false, "code LIKE '00%'": true, "price IN ('15')": true, "absent > 1": false, "-price < 0": true,
	} {
		selector, err := ParseSelector(convertPrefix + condition)
		if err != nil {
			t.Fatalf("%s: %v", condition, err)
		}
		if got := selector.Matches(fields); got != want {
			t.Errorf("%s is %v, want %v", condition, got, want)
		}
	}
	if strict, _ := ParseSelector("price > 10"); strict.Matches(fields) {
		t.Error("text was converted without the prefix")
	}
}
