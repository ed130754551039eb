/* Preloaded, it makes every sync fail while the current folder has a file named `broken`. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int descriptor) {
    if (access("broken", F_OK) == 0) {
        errno = EIO;
        return -1;
    }
    return syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor) {
    return fsync(descriptor);
}
