package cli

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/gdamore/tcell/v2"

	"github.com/lnetd/lnetd/internal/cli/report"
	"github.com/lnetd/lnetd/internal/diag/activity"
)

// topScreen draws the last interval, again whenever the terminal changes its size.
type topScreen struct {
	tcell.Screen
	mu          sync.Mutex
	before, now *activity.Sample
}

func (a *app) topOnScreen(ctx context.Context, f *topFlags, first *activity.Sample) error {
	terminal, err := tcell.NewScreen()
	if err == nil {
		err = terminal.Init()
	}
	if err != nil {
		return fmt.Errorf("cannot use the terminal: %w; pipe the output through cat for a line each interval", err)
	}
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	screen := &topScreen{Screen: terminal}
	screen.show(first, first)
	var keys sync.WaitGroup
	keys.Go(func() { screen.handleEvents(quit) })
	defer keys.Wait()
	defer screen.Fini()
	return a.follow(ctx, f, first, screen.show)
}

// handleEvents returns when the screen is closed.
func (s *topScreen) handleEvents(quit func()) {
	for event := s.PollEvent(); event != nil; event = s.PollEvent() {
		switch e := event.(type) {
		case *tcell.EventKey:
			if e.Rune() == 'q' || e.Key() == tcell.KeyCtrlC || e.Key() == tcell.KeyEscape {
				quit()
			}
		case *tcell.EventResize:
			s.draw()
			s.Sync()
		}
	}
}

func (s *topScreen) show(before, now *activity.Sample) {
	s.mu.Lock()
	s.before, s.now = before, now
	s.mu.Unlock()
	s.draw()
}

func (s *topScreen) draw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	width, height := s.Size()
	frame := activity.Between(s.before, s.now, height)
	frame.Sickest = frame.Sickest[:min(len(frame.Sickest), max(height/5, 1))] // the busiest need room too
	s.Clear()
	s.PutStrStyled(0, 0, fmt.Sprintf("%s  %s%s  %d peer NIDs, %d sick  %d active, %d waiting  %.0f errors/s  q quits",
		frame.Stack, frame.Time.Format(time.TimeOnly), report.DrainNote(&frame), frame.PeerNIDs, frame.Sick, frame.Active, frame.Waiting, frame.Errors), tcell.StyleDefault.Bold(true))
	y := 1
	for _, section := range report.TopSections(&frame) {
		for i, line := range strings.Split(strings.TrimSuffix(report.Table(section.Rows), "\n"), "\n") {
			style := tcell.StyleDefault.Reverse(i == 0)
			if section.Alarms[i] {
				style = style.Foreground(tcell.ColorRed)
			}
			y++
			s.PutStrStyled(0, y, fmt.Sprintf("%-*s", width, line), style)
		}
		y++
	}
	s.Show()
}
