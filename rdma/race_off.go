//go:build cgo && !race

package rdma

func racePosted(*verbsCQ) {}

func racePolled(*verbsCQ) {}
