package match

import (
	"math"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

var sample = trialFields{
	"amount": int64(1500), "ratio": 0.5, "currency": "EUR", "paid": true, "x-region": "eu_west", "name": "O'Brien", "größe": "groß",
	"big": int64(math.MaxInt64), "nan": math.NaN(), "long": strings.Repeat("a", 5000), "and": int64(1),
}

var truths = map[string][]string{
	"true": {
		"amount > 1000 AND currency IN ('EUR', 'GBP')", "amount = 1500.0", "amount <> 1", "amount != 1", "paid", "paid = true",
		"amount between 1500 and 1500", "amount NOT BETWEEN 1 AND 2", "amount IN (-1, 1.5e3)", "currency NOT IN ('USD')",
		"1 + 2 * 3 = 7", "(1 + 2) * 3 = 9", "10 - 3 - 2 = 5", "7 / 2 = 3", "7 / 2.0 = 3.5", "-amount < -1", "amount-1 = 1499", "ratio = .5",
		"big + 1 > big - 1000000", "big * big > 0", "big > big - 1", "-9223372036854775808 / -1 > 0", "nan <> nan",
		`"x-region" LIKE 'eu\_%' ESCAPE '\'`, `"and" = 1`, "name = 'O''Brien'", "größe LIKE 'gro_'", "currency LIKE '%%R'",
		"missing IS NULL", "amount IS NOT NULL", "missing = 1 OR paid", "paid OR paid AND FALSE", "NOT amount < 5", "amount\u00a0>\n1",
	},
	"false": {
		"currency = 'eur'", "currency = 5", "currency <> 5", "currency > name", "amount LIKE '1%'", "amount IN ('1500')", "nan = nan",
		"missing = 1 AND FALSE", "amount IS NULL", "currency LIKE 'E_'", "currency LIKE 'E!%' ESCAPE '!'",
		"long LIKE '" + strings.Repeat("%a", 200) + "b'",
	},
	"unknown": {
		"missing = 1", "missing <> 1", "missing", "missing + 1 > 0", "missing IN ('a')", "missing NOT IN ('a')", "missing NOT LIKE 'a'",
		"missing BETWEEN 1 AND 2", "missing = 1 AND paid", "missing = 1 OR FALSE", "amount / 0 = 1", "currency + 1 = 1", "amount",
	},
}

func mustParse(t *testing.T, text string) *Selector {
	t.Helper()
	selector, err := ParseSelector(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return selector
}

func TestThreeValuedLogic(t *testing.T) {
	for want, texts := range truths {
		for _, text := range texts {
			holds, fails := mustParse(t, text).Matches(sample), mustParse(t, "NOT ("+text+")").Matches(sample)
			if holds != (want == "true") || fails != (want == "false") {
				t.Errorf("%.60s should be %s, but it gives %v and its negation %v", text, want, holds, fails)
			}
		}
	}
}

func TestAbsentSelectorAndFields(t *testing.T) {
	if !(*Selector)(nil).Matches(nil) || !mustParse(t, "a IS NULL").Matches(nil) {
		t.Error("nil should match everything, and nil fields should be absent")
	}
}

func TestMatchingAllocatesNothing(t *testing.T) {
	selector := mustParse(t, "amount * 2 > 1000 AND currency IN ('GBP', 'EUR') AND name LIKE 'O%n'")
	if n := testing.AllocsPerRun(10, func() { selector.Matches(sample) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestSyntaxErrors(t *testing.T) {
	for text, want := range map[string]string{
		" ":                               "empty",
		"amount >":                        "column 9: expected a field",
		"größe = 'x":                      "column 9: this ' is never closed",
		"a == 1":                          "column 3: == is written =",
		"a = 1 b = 2":                     "column 7: expected AND, OR or the end",
		"a = NULL":                        "IS NULL",
		"x-count > 5":                     `"x-count"`,
		`currency = "EUR"`:                "column 12: double quotes name a field",
		`currency IN ("EUR")`:             "single quotes",
		"a = ‘x’":                         "column 5: ‘ is a typographic quote",
		"a > 'x'":                         "column 5: expected a number but found text",
		"a + 1":                           "expected a condition",
		"a > 10kg":                        `"10kg" is not a decimal number`,
		"a IN ()":                         "column 7",
		"a NOT 5":                         "BETWEEN, IN or LIKE",
		"a LIKE 'x' ESCAPE 'ab'":          "exactly one character",
		"a LIKE 'x!' ESCAPE '!'":          "ends with its escape",
		"(a = 1":                          "expected )",
		strings.Repeat("(", 40) + "a":     "more than 32 deep",
		strings.Repeat("NOT ", 40) + "a":  "more than 32 deep",
		strings.Repeat("a OR ", 900) + "": "the limit is 4096",
	} {
		if _, err := ParseSelector(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
}

func TestChainedBetweenStaysCheap(t *testing.T) {
	// BETWEEN uses its operand twice, so nesting it would double the work at each level.
	if _, err := ParseSelector("(a BETWEEN 1 AND 2) BETWEEN 1 AND 2"); err == nil {
		t.Error("a condition was taken as BETWEEN's operand")
	}
}

func TestLikeAgreesWithRegexp(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	pick := func(from []rune) string {
		picked := make([]rune, random.IntN(7))
		for i := range picked {
			picked[i] = from[random.IntN(len(from))]
		}
		return string(picked)
	}
	for range 5000 {
		pattern, text := pick([]rune("aé%_")), pick([]rune("aé"))
		want := regexp.MustCompile("^" + strings.NewReplacer("%", ".*", "_", ".").Replace(pattern) + "$").MatchString(text)
		if compiled, _ := compileLike(pattern, noEscape); compiled.matches(text) != want {
			t.Fatalf("%q LIKE %q is not %v", text, pattern, want)
		}
	}
}

func TestNever(t *testing.T) {
	for text, want := range map[string]bool{
		"1 = 2": true, "a > 5 AND a < 3": true, "c = 'x' AND c = 'y'": true, "a BETWEEN 9 AND 1": true, "a IS NULL AND a > 1": true,
		"c IN ('x') AND b AND c <> 'x'": true, "a > 5 AND a < 6": false, "a > 5 OR a < 3": false, "a <> 'x' AND a <> ''": false,
		"a > b": false, "a LIKE 'x%'": false, "a * 2 = 9": false, "NOT (a >= 1) AND NOT (a < 1)": false, "5 < a": false,
	} {
		if got := mustParse(t, text).Never(); got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}

func FuzzSelector(f *testing.F) {
	for _, texts := range truths {
		for _, text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		selector, err := ParseSelector(text)
		if err != nil {
			return
		}
		holds := selector.Matches(sample)
		if holds && selector.Never() {
			t.Error("it matches, yet is said never to")
		}
		if negation, err := ParseSelector("NOT (" + text + ")"); err == nil && holds && negation.Matches(sample) {
			t.Error("both it and its negation match")
		}
	})
}
