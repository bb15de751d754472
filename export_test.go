package lnet

// SetLinkDown does to the first interface what the host's news of its link would, which a simulated fabric has none of.
func (n *Node) SetLinkDown(down error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.nis[0].setDownLocked(&n.nis[0].linkDown, down)
}
