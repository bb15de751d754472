package verdict

import "testing"

func TestSum(t *testing.T) {
	for want, cases := range map[Verdict][][]Verdict{
		Pass:    {{Pass}, {Pass, Pass}},
		Unknown: {nil, make([]Verdict, 1), {Pass, Unknown}},
		Fail:    {{Fail}, {Unknown, Fail, Pass}},
	} {
		for _, claims := range cases {
			if got := Sum(claims...); got != want {
				t.Errorf("%v gave %v, want %v", claims, got, want)
			}
		}
	}
}
