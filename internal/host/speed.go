package host

import (
	"math"

	"github.com/safchain/ethtool"
)

// Speed returns that of an interface's link in Mbit/s, or 0 if its driver does not say.
func Speed(name string) int {
	speed, err := new(ethtool.EthtoolCmd).CmdGet(name)
	if err != nil || speed == math.MaxUint16 || speed == math.MaxUint32 {
		return 0
	}
	return int(speed)
}
