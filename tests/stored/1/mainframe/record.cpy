       01  REC.
           05  K  PIC X.
           05  C  PIC X(8).
