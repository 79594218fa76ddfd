"""Tests of the compiler, assembler, linker and disassembler."""
