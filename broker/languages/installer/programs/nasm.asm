global _start
section .bss
text: resb 32
section .text
_start:
    xor eax, eax            ; read(0, text, 31)
    xor edi, edi
    mov esi, text
    mov edx, 31
    syscall
    xor eax, eax
.digit:
    movzx ecx, byte [rsi]
    sub ecx, '0'
    js .compute
    imul rax, 10
    add rax, rcx
    inc rsi
    jmp .digit
.compute:
    imul rax, rax
    inc rax
    mov esi, text + 32
    mov ecx, 10
.show:
    xor edx, edx
    div rcx
    add dl, '0'
    dec rsi
    mov [rsi], dl
    test rax, rax
    jnz .show
    mov edx, text + 32      ; write(1, digits, count)
    sub rdx, rsi
    mov eax, 1
    mov edi, 1
    syscall
    mov eax, 60             ; exit(0)
    xor edi, edi
    syscall
