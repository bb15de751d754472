package main

func (a *app) metricsParts() []daemonPart { return nil }
