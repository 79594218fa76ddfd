/* What the recording driver needs of the operating system, beyond C and POSIX threads. */
#pragma once

#include <stddef.h>

#ifdef _WIN32
#include <malloc.h>
#define CONTROL     /* MinGW exports every symbol. */
#define OVERRIDABLE /* A DLL cannot export a weak symbol, so its linker keeps the first definition. */
#define PRINTF_LIKE __attribute__((format(gnu_printf, 2, 3)))
#define new_bytes(size) _aligned_malloc(size, 16)
#define new_aligned_bytes(size, alignment) _aligned_malloc(size, alignment)
#define free_bytes _aligned_free
#else
#define CONTROL __attribute__((visibility("default")))
#define OVERRIDABLE __attribute__((weak))
#define PRINTF_LIKE __attribute__((format(printf, 2, 3)))
#define new_aligned_bytes(size, alignment) aligned_alloc(alignment, size)
#define free_bytes free
__attribute__((visibility("hidden"))) void *new_bytes(size_t size);
#endif

#pragma GCC visibility push(hidden)

size_t thread_ident(void); /* The same number as Python's threading.get_ident. */
int process_id(void);

/* Memory that processes share is a file in memory. Both of these return 0 if they fail. */
int create_shared_file(size_t size);
int open_shared_file(int process, int file);
void *map_shared_file(int file, size_t size);
void close_shared_file(int file, void *mapping, size_t size);

#pragma GCC visibility pop
