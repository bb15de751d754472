// Package hostlist expands host names in the syntax of Slurm, pdsh and ClusterShell, such as node[001-128] or rack[1-2]n[1,4-6]-ib.
package hostlist

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Expand lists the names of one pattern in the order written. It refuses more than limit.
func Expand(pattern string, limit int) ([]string, error) {
	names, err := expand(pattern, limit)
	if err != nil {
		return nil, fmt.Errorf("bad host list %q: %w", pattern, err)
	}
	return names, nil
}

func expand(rest string, limit int) ([]string, error) {
	names := []string{""}
	for rest != "" {
		text, after, opened := strings.Cut(rest, "[")
		list, after, closed := strings.Cut(after, "]")
		if opened != closed || strings.Contains(text, "]") {
			return nil, errors.New("its brackets do not match; write one like node[001-128]")
		}
		numbers := []string{""}
		if opened {
			var err error
			if numbers, err = expandNumbers(list, limit); err != nil {
				return nil, err
			}
		}
		if len(numbers) > limit/len(names) {
			return nil, tooMany(limit)
		}
		var longer []string
		for _, name := range names {
			for _, number := range numbers {
				longer = append(longer, name+text+number)
			}
		}
		names, rest = longer, after
	}
	return names, nil
}

func tooMany(limit int) error { return fmt.Errorf("it holds more than %d hosts; narrow it", limit) }

// expandNumbers reads what is between brackets. A range is as wide as its first number, so 08-10 is 08, 09 and 10. 1-5/2 is 1, 3 and 5.
func expandNumbers(list string, limit int) (numbers []string, err error) {
	for item := range strings.SplitSeq(list, ",") {
		span, stride, hasStep := strings.Cut(item, "/")
		first, last, isRange := strings.Cut(span, "-")
		step, stepErr := strconv.ParseUint(cmp.Or(stride, "1"), 10, 63)
		if !isRange {
			last = first
		}
		low, lowErr := strconv.ParseUint(first, 10, 63)
		high, highErr := strconv.ParseUint(last, 10, 63)
		switch {
		case lowErr != nil || highErr != nil:
			return nil, fmt.Errorf("%q is neither a number nor a range like 1-8", item)
		case hasStep && (!isRange || stride == "" || stepErr != nil || step == 0):
			return nil, fmt.Errorf("%q is not a range with a step, like 1-7/2", item)
		case low > high:
			return nil, fmt.Errorf("the range %s runs backwards", item)
		case (high-low)/step >= uint64(limit-len(numbers)):
			return nil, tooMany(limit)
		}
		for n := low; n <= high; n += step {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(first), n))
		}
	}
	return numbers, nil
}

var lastNumber = regexp.MustCompile(`^([^@]*?)(\d{1,9})([^\d@]*(?:@.*)?)$`)

// Fold is the reverse of [Expand]. It joins neighbours that differ only in their last number before any @net, so it folds NIDs too.
func Fold(names []string) (patterns []string) {
	for len(names) > 0 {
		parts := lastNumber.FindStringSubmatch(names[0])
		if parts == nil || strings.Contains(names[0], ":") { // an IPv6 address has no ranges
			patterns, names = append(patterns, names[0]), names[1:]
			continue
		}
		var numbers []string
		for ; len(names) > 0; names = names[1:] {
			next := lastNumber.FindStringSubmatch(names[0])
			if next == nil || next[1] != parts[1] || next[3] != parts[3] {
				break
			}
			numbers = append(numbers, next[2])
		}
		patterns = append(patterns, parts[1]+foldNumbers(numbers)+parts[3])
	}
	return patterns
}

func foldNumbers(numbers []string) string {
	if len(numbers) == 1 {
		return numbers[0]
	}
	var items []string
	for len(numbers) > 0 {
		first, _ := strconv.Atoi(numbers[0])
		count := 1
		for count < len(numbers) && numbers[count] == fmt.Sprintf("%0*d", len(numbers[0]), first+count) {
			count++
		}
		item := numbers[0]
		if count > 1 {
			item += "-" + numbers[count-1]
		}
		items, numbers = append(items, item), numbers[count:]
	}
	return "[" + strings.Join(items, ",") + "]"
}
