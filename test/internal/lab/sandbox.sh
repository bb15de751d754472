# The first process of a sandbox. Its arguments are an empty folder, a host name, and the shared folders.
scratch=$1
echo "$2" >/proc/sys/kernel/hostname
shift 2
ip link set lo up

mount -t tmpfs scratch "$scratch"
cd "$scratch"
mkdir upper work new
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay new
mount -t proc proc new/proc
mount -t sysfs -o ro sysfs new/sys
mount --rbind /dev new/dev
mount -t tmpfs -o mode=755 run new/run
mount -t tmpfs tmp new/tmp
for folder; do
	mkdir -p "new$folder"
	mount --bind "$folder" "new$folder"
done
mkdir new/run/host
cd new
pivot_root . run/host
umount -l /run/host

echo ready
# Its input ends with the test, however that ends, and then so does everything in here.
cat >/dev/null
