# The node's first process, in namespaces of its own. Run in the lab's folder, with the node's name.
# mounts.sh there says what to bind into the root folder.
set -eu
busybox hostname "$1"
mount --bind node node
mount -t overlay -o ro,lowerdir=layers/usr:/usr usr node/usr
mkdir -p node/mnt/usr-without-python
mount -t overlay -o ro,lowerdir=layers/usr-without-python:/usr usr node/mnt/usr-without-python
mount -t proc proc node/proc
mount -t sysfs sysfs node/sys
mount -t cgroup2 cgroup2 node/sys/fs/cgroup
mount -t tmpfs -o mode=755 run node/run
mount -t tmpfs -o mode=755 dev node/dev
mkdir -p node/run/sshd node/run/netns node/run/lock/lxc node/dev/pts node/dev/shm
chmod 1777 node/run/lock
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty node/dev
ln -s /proc/self/fd node/dev/fd
ln -s fd/0 node/dev/stdin
ln -s fd/1 node/dev/stdout
ln -s fd/2 node/dev/stderr
ln -s pts/ptmx node/dev/ptmx
mount -t devpts -o newinstance,ptmxmode=666 devpts node/dev/pts
mount -t tmpfs shm node/dev/shm
. ./mounts.sh

cd node
pivot_root . .
umount --lazy .
cd /
echo booted
# Ignoring SIGCHLD reaps orphans. When the lab closes stdin, or dies, the kernel ends the whole node.
exec env --ignore-signal=CHLD cat
