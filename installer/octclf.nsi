; build.py gives VERSION, WORK, OUTPUT and KILOBYTES.
Target amd64-unicode
ManifestDPIAware true
RequestExecutionLevel user
SetCompressor zlib
Name "octclf"
OutFile "${OUTPUT}"
InstallDir "$LOCALAPPDATA\Programs\octclf"
BrandingText "octclf ${VERSION}. Research software, not for diagnosis."

!include LogicLib.nsh
!include MUI2.nsh

!define ENTRY "Software\Microsoft\Windows\CurrentVersion\Uninstall\octclf"
!define PYTHON "$INSTDIR\runtime\pythonw.exe"
!define WINDOW '-I "$INSTDIR\window.pyw"'

!define MUI_ICON "octclf.ico"
!define MUI_UNICON "octclf.ico"
!define MUI_LICENSEPAGE_BUTTON "Install"
!define MUI_LICENSEPAGE_TEXT_BOTTOM "octclf is installed for you alone. The full list of licences is Licences.txt in its folder."
!define MUI_FINISHPAGE_RUN
!define MUI_FINISHPAGE_RUN_FUNCTION Start
!define MUI_UNCONFIRMPAGE_TEXT_TOP "octclf will be removed. Your studies, scans and models stay where they are."
!insertmacro MUI_PAGE_LICENSE "licences.txt"
!insertmacro MUI_PAGE_INSTFILES
!insertmacro MUI_PAGE_FINISH
!insertmacro MUI_UNPAGE_CONFIRM
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE "English"

; Windows lets nobody write to a library that is in use.
!macro WaitUntilClosed
  ${DoWhile} ${FileExists} "$INSTDIR\runtime\python311.dll"
    ClearErrors
    FileOpen $0 "$INSTDIR\runtime\python311.dll" a
    ${IfNot} ${Errors}
      FileClose $0
      ${Break}
    ${EndIf}
    MessageBox MB_RETRYCANCEL|MB_ICONEXCLAMATION "octclf is running. Close it, then click Retry." /SD IDCANCEL IDRETRY +2
    Abort "octclf is running. Nothing was changed."
  ${Loop}
!macroend

!macro TellExplorer
  System::Call "shell32::SHChangeNotify(i 0x08000000, i 0, p 0, p 0)"
!macroend

Function Start
  SetOutPath "$DOCUMENTS"
  Exec '"${PYTHON}" ${WINDOW}'
FunctionEnd

Section
  !insertmacro WaitUntilClosed
  ${If} ${FileExists} "$INSTDIR\Uninstall.exe"
    DetailPrint "Removing the earlier version"
    ExecWait '"$INSTDIR\Uninstall.exe" /S _?=$INSTDIR'
  ${EndIf}

  ; The uninstaller comes first, so that it can clear away an install that was cut short.
  SetOutPath "$INSTDIR"
  WriteUninstaller "$INSTDIR\Uninstall.exe"
  File /r "${WORK}/octclf/*"

  ; The code is compiled for this processor, so it cannot come ready made.
  DetailPrint "Preparing octclf for this computer"
  ExecWait '"${PYTHON}" -I -m napari_octclf warm-up'

  ; A shortcut starts in the last folder that was set here.
  SetOutPath "$DOCUMENTS"
  CreateShortcut "$SMPROGRAMS\octclf.lnk" "${PYTHON}" '${WINDOW}' "$INSTDIR\octclf.ico"

  WriteRegStr HKCU "Software\Classes\.octstudy" "" "octclf.study"
  WriteRegStr HKCU "Software\Classes\octclf.study" "" "octclf study"
  WriteRegStr HKCU "Software\Classes\octclf.study\DefaultIcon" "" "$INSTDIR\octclf.ico"
  WriteRegStr HKCU "Software\Classes\octclf.study\shell\open\command" "" '"${PYTHON}" ${WINDOW} "%1"'
  !insertmacro TellExplorer

  WriteRegStr HKCU "${ENTRY}" "DisplayName" "octclf"
  WriteRegStr HKCU "${ENTRY}" "DisplayVersion" "${VERSION}"
  WriteRegStr HKCU "${ENTRY}" "DisplayIcon" "$INSTDIR\octclf.ico"
  WriteRegStr HKCU "${ENTRY}" "Publisher" "The napari-octclf contributors"
  WriteRegStr HKCU "${ENTRY}" "UninstallString" '"$INSTDIR\Uninstall.exe"'
  WriteRegDWORD HKCU "${ENTRY}" "EstimatedSize" ${KILOBYTES}
  WriteRegDWORD HKCU "${ENTRY}" "NoModify" 1
  WriteRegDWORD HKCU "${ENTRY}" "NoRepair" 1
SectionEnd

Section Uninstall
  !insertmacro WaitUntilClosed
  ; Files go by name and folders only when empty, so even a study inside this folder stays.
  !include "${WORK}/removal.nsh"
  Delete "$INSTDIR\Uninstall.exe"
  RMDir "$INSTDIR"
  Delete "$SMPROGRAMS\octclf.lnk"
  DeleteRegKey HKCU "Software\Classes\.octstudy"
  DeleteRegKey HKCU "Software\Classes\octclf.study"
  DeleteRegKey HKCU "${ENTRY}"
  !insertmacro TellExplorer
SectionEnd
