! The check of the Fortran programs, in both source forms.
      subroutine check(holds, what)
      logical holds
      character(*) what
      if (holds) return
      print *, 'failed: ', what
      error stop 1
      end
