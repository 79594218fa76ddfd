/* platform.h for Windows and for Linux. The names in windows.h clash with those in recording.h. */
#define _GNU_SOURCE
#include "platform.h"

#ifdef _WIN32
#include <windows.h>

size_t thread_ident(void) { return GetCurrentThreadId(); }
int process_id(void) { return GetCurrentProcessId(); }

int create_shared_file(size_t size) {
    return HandleToLong(CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, size >> 32, size, NULL));
}

int open_shared_file(int process, int file) {
    HANDLE owner = OpenProcess(PROCESS_DUP_HANDLE, FALSE, process), copy = NULL;
    if (!owner) return 0;
    DuplicateHandle(owner, LongToHandle(file), GetCurrentProcess(), &copy, 0, FALSE, DUPLICATE_SAME_ACCESS);
    CloseHandle(owner);
    return HandleToLong(copy);
}

void *map_shared_file(int file, size_t size) {
    return MapViewOfFile(LongToHandle(file), FILE_MAP_WRITE, 0, 0, size);
}

void close_shared_file(int file, void *mapping, size_t size) {
    UnmapViewOfFile(mapping);
    CloseHandle(LongToHandle(file));
}

#else
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

size_t thread_ident(void) { return pthread_self(); }
int process_id(void) { return getpid(); }

/* Large blocks are filled when they are made, which is several times quicker in huge pages. */
void *new_bytes(size_t size) {
    const size_t huge_page = 2 << 20;
    char *bytes = malloc(size);
    size_t skipped = -(size_t)bytes % huge_page;
    if (bytes && size >= skipped + huge_page) madvise(bytes + skipped, size - skipped, MADV_HUGEPAGE);
    return bytes;
}

int create_shared_file(size_t size) {
    int file = memfd_create("device memory", MFD_CLOEXEC);
    if (!ftruncate(file, size)) return file;
    close(file);
    return 0;
}

int open_shared_file(int process, int file) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", process, file);
    int opened = open(path, O_RDWR | O_CLOEXEC);
    return opened < 0 ? 0 : opened;
}

void *map_shared_file(int file, size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

void close_shared_file(int file, void *mapping, size_t size) {
    munmap(mapping, size);
    close(file);
}
#endif
